// A lone thread that has computed for long runs with no limit on its ticks. It then sleeps, takes signals, forks and makes a thread.
// variants: plain
// modes: record stub-recording
#include "harness/harness.h"
#include <sys/time.h>

static volatile int alarms;

static void on_alarm(int number) { alarms++; }

static long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

static void *compute(void *milliseconds) {
	long sum = 0;
	for (clock_t end = clock() + (long)milliseconds * 1000; clock() < end;)
		sum = fib(29);
	printf("%ld\n", sum);
	return 0;
}

int main(void) {
	compute((void *)150);
	SHOW(usleep(60000));
	signal(SIGALRM, on_alarm);
	MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0));
	while (alarms < 3) {}
	MUST(setitimer(ITIMER_REAL, &(struct itimerval){0}, 0));
	pid_t child = MUST(fork());
	if (child == 0) compute((void *)10), exit(0);
	reap(child);
	pthread_t other;
	pthread_create(&other, 0, compute, (void *)10);
	pthread_join(other, 0);
	compute((void *)10);
}
