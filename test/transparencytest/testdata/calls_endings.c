// Children that end in the midst of things, and an abort from a second thread.
// variants: plain
// status: 134
#include "harness/harness.h"
#include <sys/prctl.h>
#include <sys/resource.h>

static void *end_all(void *how) {
	nap(5);
	if (how)
		abort();
	exit(6);
}

static void *spin(void *unused) {
	for (;;) {
	}
}

static void *make_child(void *child) {
	int ends[2];
	MUST(pipe(ends));
	pid_t pid = MUST(fork());
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		close(ends[1]);
		for (;;)
			pause();
	}
	close(ends[1]);
	read(ends[0], ends, 1);
	*(pid_t *)child = pid;
	return NULL;
}

int main(void) {
	MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	pthread_t thread;
	pid_t child;
	pthread_create(&thread, NULL, make_child, &child);
	reap((pthread_join(thread, NULL), child));

	child = MUST(fork());
	if (child == 0) {
		pthread_create(&thread, NULL, end_all, NULL);
		spin(NULL);
	}
	reap(child);

	child = vfork();
	if (child == 0)
		kill(getpid(), SIGKILL);
	reap(child);

	pthread_create(&thread, NULL, spin, NULL);
	pthread_create(&thread, NULL, end_all, &thread);
	return pause();
}
