// A thread that is cancelled in a call that a detach has resumed still runs its cleanups.
// flags: -fexceptions
// variants: plain
// modes: attach-record attach-trace
#include "harness/harness.h"
#include <sys/epoll.h>

static volatile pid_t waiter;

static void clean_up(int *events) { puts("cleaned up"); }

static void *wait_long(void *unused) {
	__attribute__((cleanup(clean_up))) int events = MUST(epoll_create1(0));
	waiter = gettid();
	SHOW(epoll_wait(events, &(struct epoll_event){0}, 1, 1000000));
	return NULL;
}

int main(void) {
	pthread_t thread;
	pthread_create(&thread, NULL, wait_long, NULL);
	while (!waiter)
		nap(1);
	await_sleep(waiter);
	attach_now();
	detach_now();
	await_sleep(waiter);
	pthread_cancel(thread);
	SHOW(pthread_join(thread, NULL));
	return 0;
}
