// Making processes, running programs and waiting.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static volatile int shared;

static int leave(void *status) { return (intptr_t)status; }

static void children(void) {
	SHOW(wait(NULL));
	pid_t child = vfork();
	if (child == 0) {
		shared = 7;
		_exit(3);
	}
	siginfo_t info;
	SHOW(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
	printf("%d %d %d\n", shared, info.si_code, info.si_status);
	int status;
	SHOW(wait4(-1, &status, 0, &(struct rusage){0}) == child);
	SHOW(status);

	static char stack[1 << 16];
	pid_t told = 0;
	child = MUST(clone(leave, stack + sizeof stack, CLONE_FILES | CLONE_PARENT_SETTID, (void *)4, &told));
	SHOW(told == child);
	SHOW(waitpid(child, NULL, 0)); // it has no exit signal
	reap(child);

	child = MUST(fork());
	while (child == 0)
		pause();
	int handle = SHOW(syscall(SYS_pidfd_open, child, 0));
	SHOW(waitpid(child, NULL, WNOHANG));
	SHOW(syscall(SYS_pidfd_send_signal, handle, SIGTERM, NULL, 0));
	SHOW(RETRY(poll(&(struct pollfd){handle, POLLIN}, 1, -1)));
	reap(child);
}

static void orphans(void) {
	SHOW(prctl(PR_SET_CHILD_SUBREAPER, 1));
	if (MUST(fork()) == 0)
		_exit(fork() ? 1 : 2);
	int sum = 0;
	for (int status; wait(&status) > 0;)
		sum += WEXITSTATUS(status);
	SHOW(sum);
	signal(SIGCHLD, SIG_IGN);
	if (MUST(fork()) == 0)
		_exit(0);
	SHOW(wait(NULL));
	signal(SIGCHLD, SIG_DFL);
}

int main(int argc, char **argv) {
	if (argc > 1) {
		printf("%s %s\n", argv[0], argv[1]);
		SHOW(fcntl(50, F_GETFD));
		SHOW(fcntl(51, F_GETFD));
		return 0;
	}
	children();
	orphans();
	pid_t child;
	SHOW(posix_spawn(&child, "missing", NULL, NULL, argv, environ));
	int error = posix_spawn(&child, argv[0], NULL, NULL, (char *[]){"spawned", "again", NULL}, environ);
	reap(child);
	SHOW(error);
	SHOW(system("echo from a shell; exit 5"));
	SHOW(execl("/", "/", NULL));
	dup3(1, 50, O_CLOEXEC);
	dup2(1, 51);
	return SHOW(fexecve(MUST(open("/proc/self/exe", O_PATH)), (char *[]){"replaced", "itself", NULL}, environ));
}
