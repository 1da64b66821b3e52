// Takes every signal by sigwaitinfo, which no tracer sees, and names each. A SIGRTMAX from sigqueue gives its exit status.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
	sigset_t all;
	siginfo_t info;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	dprintf(1, "ready\n");
	for (;;) {
		if (sigwaitinfo(&all, &info) < 0)
			continue;
		dprintf(1, "[%d]", info.si_signo);
		if (info.si_signo == SIGRTMAX && info.si_code == SI_QUEUE)
			return info.si_value.sival_int;
	}
}
