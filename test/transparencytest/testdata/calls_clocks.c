// Clocks, sleeps and timers.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/timex.h>

static long long now(clockid_t clock) {
	struct timespec time;
	MUST(clock_gettime(clock, &time));
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static volatile sig_atomic_t rang;

static void ring(int signal) { rang = signal; }

static void timers(void) {
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGRTMIN);
	sigprocmask(SIG_BLOCK, &set, NULL);
	timer_t timer;
	struct itimerspec left;
	SHOW(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN, .sigev_value.sival_int = 42}, &timer));
	SHOW(timer_settime(timer, 0, &(struct itimerspec){{1000, 0}, {0, 5000000}}, &left));
	siginfo_t info;
	SHOW(RETRY(sigwaitinfo(&set, &info)));
	printf("%d %d %d\n", info.si_code, info.si_int, info.si_overrun);
	SHOW(timer_gettime(timer, &left));
	SHOW(left.it_interval.tv_sec);
	SHOW(timer_delete(timer));

	uint64_t expirations;
	int file = SHOW(timerfd_create(CLOCK_MONOTONIC, 0));
	SHOW(timerfd_settime(file, 0, &(struct itimerspec){.it_value.tv_nsec = 5000000}, NULL));
	SHOW(read(file, &expirations, sizeof expirations));
	SHOW(expirations);

	// These end a loop that makes no call.
	int signals[] = {[ITIMER_REAL] = SIGALRM, [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
	for (int which = 0; which < 3; which++) {
		signal(signals[which], ring);
		rang = 0;
		MUST(setitimer(which, &(struct itimerval){.it_value.tv_usec = 1000}, NULL));
		while (!rang) {
		}
		SHOW(rang);
	}

	// A signal is handled by the time that the call which unblocks it returns.
	int prompt = 0;
	sigemptyset(&set);
	sigaddset(&set, SIGALRM);
	for (int i = 0; i < 10; i++) {
		sigprocmask(SIG_BLOCK, &set, NULL);
		rang = 0;
		MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1}, NULL));
		for (sigset_t pending = {0}; !sigismember(&pending, SIGALRM);)
			sigpending(&pending);
		sigprocmask(SIG_UNBLOCK, &set, NULL);
		prompt += rang == SIGALRM;
	}
	SHOW(prompt);
	SHOW(alarm(1000));
	SHOW(alarm(0) > 900);
}

int main(void) {
	for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_BOOTTIME; clock++) {
		struct timespec resolution;
		MUST(clock_getres(clock, &resolution));
		long long first = now(clock);
		printf("clock %d: %ld %d\n", clock, resolution.tv_nsec, now(clock) >= first);
	}
	SHOW(clock_gettime(99, &(struct timespec){0}));
	struct timeval day;
	SHOW(gettimeofday(&day, NULL));
	SHOW(labs(time(NULL) - day.tv_sec) < 60);
	SHOW(times(&(struct tms){0}) != -1);
	SHOW(adjtimex(&(struct timex){0}) >= 0);
	long long start = now(CLOCK_MONOTONIC);
	struct timespec left = {0, 10000000};
	SHOW(RETRY(nanosleep(&left, &left)));
	SHOW(now(CLOCK_MONOTONIC) - start >= 10000000);
	SHOW(nanosleep(&(struct timespec){0, -1}, NULL));
	timers();
	return 0;
}
