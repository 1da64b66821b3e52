// A debugger's ways to trace its child. Raw calls keep the name ptrace out of the program.
// variants: plain
// i386: yes
#include "harness/harness.h"
#include <sys/ptrace.h>

static void await_stop(pid_t child) {
	int status;
	MUST(RETRY(waitpid(child, &status, 0)));
	SHOW(WIFSTOPPED(status));
	MUST(kill(child, SIGKILL));
	reap(child);
}

static pid_t sleeper(void) {
	pid_t child = MUST(fork());
	while (!child) pause();
	return child;
}

int main(void) {
	pid_t child = vfork();
	if (!child) {
		if (syscall(SYS_ptrace, PTRACE_TRACEME, 0, 0, 0) == 0) execl("/bin/true", "true", NULL);
		_exit(1);
	}
	await_stop(child);

	child = sleeper();
	MUST(syscall(SYS_ptrace, PTRACE_ATTACH, child, 0, 0));
	await_stop(child);

	child = sleeper();
	MUST(syscall(SYS_ptrace, PTRACE_SEIZE, child, 0, 0));
	MUST(syscall(SYS_ptrace, PTRACE_INTERRUPT, child, 0, 0));
	await_stop(child);
}
