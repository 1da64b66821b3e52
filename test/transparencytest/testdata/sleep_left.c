// A sleep that is under way when backstep comes, or goes, gives its time left to the program when a signal ends it.
// variants: plain
#include "harness/harness.h"

static pthread_t sleeper;

static void on_signal(int number) {}

static void *disturb(void *unused) {
	attach_now();
	await_sleep(getpid());
	nap(20);
	pthread_kill(sleeper, SIGUSR1);
	for (volatile int *begun = unused; !*begun;)
		nap(1);
	await_sleep(getpid());
	detach_now();
	nap(20);
	pthread_kill(sleeper, SIGUSR1);
	return 0;
}

static void sleep_long(void) {
	struct timespec left = {-1, -1};
	SHOW(syscall(SYS_nanosleep, &(struct timespec){1000, 0}, &left));
	SHOW(left.tv_sec > 800 && left.tv_sec < 1000);
}

int main(void) {
	static volatile int begun;
	pthread_t other;
	sleeper = pthread_self();
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, 0);
	pthread_create(&other, 0, disturb, (void *)&begun);
	sleep_long();
	begun = 1;
	sleep_long();
	pthread_join(other, 0);
}
