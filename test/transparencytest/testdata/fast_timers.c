// The program gets on with its work, although timers fire faster than a tracer can pass their signals on.
// variants: plain thread
#include "harness/harness.h"
#include <net/if.h>
#include <sys/ioctl.h>

static volatile sig_atomic_t caught;

static void catch(int signal) { caught = signal; }

static timer_t start(int signal) {
	timer_t timer;
	MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal}, &timer));
	MUST(timer_settime(timer, 0, &(struct itimerspec){{0, 50000}, {0, 50000}}, NULL));
	return timer;
}

static void show_mask(void) {
	sigset_t mask;
	sigprocmask(SIG_SETMASK, NULL, &mask);
	SHOW(sigisemptyset(&mask));
}

static void work(void) {
	volatile unsigned sum = 0;
	for (int i = 0; i < 1000000; i++)
		sum += i;
	// To record this call takes a fork.
	struct ifconf interfaces = {0};
	SHOW(ioctl(MUST(socket(AF_UNIX, SOCK_DGRAM, 0)), SIOCGIFCONF, &interfaces));
	pid_t child = MUST(fork());
	if (child == 0) {
		show_mask();
		nap(5);
		_exit(0);
	}
	reap(child);
	show_mask();
}

int main(void) {
	timer_t ignored = start(SIGWINCH);
	work();
	timer_delete(ignored);

	signal(SIGUSR1, catch);
	signal(SIGUSR2, catch);
	start(SIGUSR1);
	start(SIGUSR2);
	work();
	for (caught = 0; !caught;) {
	}
	return 0;
}
