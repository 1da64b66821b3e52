// A seccomp filter that refuses, traps and kills sees only the program's own calls.
// variants: plain thread+ignored
// status: 159
#include "harness/harness.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <ucontext.h>

#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_##action)

static void emulate(int signal, siginfo_t *info, void *context) {
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	SHOW(info->si_call_addr == (void *)registers[REG_RIP]);
	registers[REG_RAX] = 1000 + info->si_syscall;
}

int main(void) {
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_ABS, 0),
		ON(getuid, ERRNO | EACCES),
		ON(getgid, TRAP),
		ON(getppid, TRACE),
		ON(mmap, KILL_PROCESS),
		ON(munmap, KILL_PROCESS),
		ON(clone, KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	SHOW(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
	SHOW(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	SHOW(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
	nap(10);
	SHOW(syscall(SYS_getuid));
	SHOW(syscall(SYS_getgid));
	SHOW(syscall(SYS_getppid));
	return munmap(NULL, 0);
}
