// A program that sets its own limits has all that they allow.
// variants: plain
// modes: record trace stub-recording
// namespaces: yes
#include "harness/harness.h"
#include <sys/resource.h>

static void *idle(void *unused) { return unused; }

int main(void) {
	nap(20);
	SHOW(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){8, 8}));
	SHOW(setrlimit(RLIMIT_NPROC, &(struct rlimit){40, 40}));
	SHOW(setrlimit(RLIMIT_DATA, &(struct rlimit){64 << 20, 64 << 20}));
	SHOW(sbrk(16 << 20) != (void *)-1);
	SHOW(setrlimit(RLIMIT_AS, &(struct rlimit){100 << 20, 100 << 20}));
	volatile char deep[1 << 20];
	deep[0] = 1;
	SHOW(deep[0]);
	SHOW(malloc(30 << 20) != NULL);
	SHOW(malloc(90 << 20) != NULL);
	pthread_t thread;
	SHOW(pthread_create(&thread, NULL, idle, NULL));
	return 0;
}
