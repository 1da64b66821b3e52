// Forks after it has closed its memory to its tracer. Its status is 0 if the child is unharmed. With an argument it has a seccomp filter too.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) int milestone(void) { return prctl(PR_GET_DUMPABLE); }

int main(int argc, char **argv) {
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_get_robust_list, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	if (argc > 1 && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}))) return 2;
	prctl(PR_SET_DUMPABLE, 0);
	if (!fork()) _exit(milestone());
	int status;
	wait(&status);
	return status != 0 || milestone();
}
