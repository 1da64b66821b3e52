// A crash reporter's way: the child attaches to its parent, long after both have started.
// variants: plain thread
// status: 7
#include "harness/harness.h"
#include <sys/prctl.h>
#include <sys/ptrace.h>

static void idle(void) {
	for (int i = 0; i < 200; i++) getppid();
}

int main(void) {
	int go[2];
	MUST(pipe(go));
	pid_t parent = getpid(), child = MUST(fork());
	idle();
	if (!child) {
		MUST(RETRY(read(go[0], &(char){0}, 1)));
		MUST(ptrace(PTRACE_SEIZE, parent, 0, 0));
		MUST(ptrace(PTRACE_INTERRUPT, parent, 0, 0));
		MUST(RETRY(waitpid(parent, NULL, __WALL)));
		_exit(ptrace(PTRACE_DETACH, parent, 0, 0));
	}
	prctl(PR_SET_PTRACER, child); // fails without Yama
	MUST(write(go[1], "", 1));
	reap(child);
	return 7;
}
