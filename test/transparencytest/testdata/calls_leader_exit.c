// The first thread ends first, and another then execs.
// variants: plain ignored
// status: 7
#include "harness/harness.h"

static pthread_t leader;
static char *program;

static void *outlive(void *unused) {
	SHOW(pthread_join(leader, NULL));
	SHOW(getpid() == gettid());
	pid_t child = MUST(fork());
	if (child == 0)
		_exit(1);
	reap(child);
	MUST(execl(program, "again", "", NULL));
	return unused;
}

int main(int argc, char **argv) {
	if (argc > 1) {
		SHOW(getpid() == gettid());
		return 7;
	}
	leader = pthread_self();
	program = argv[0];
	pthread_t thread;
	pthread_create(&thread, NULL, outlive, NULL);
	pthread_exit(NULL);
}
