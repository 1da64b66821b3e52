// Sending, queueing, masking and handling signals.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <sys/signalfd.h>

static char alternate[1 << 16];

static void tell(int signal, siginfo_t *info, void *context) {
	sigset_t mask;
	sigprocmask(SIG_SETMASK, NULL, &mask);
	char *here = (char *)&mask;
	printf("signal %d, code %d, value %d, from us %d, blocked %d, on the alternate stack %d\n", signal, info->si_code, info->si_code == SI_QUEUE ? info->si_int : 0,
	       info->si_pid == getpid(), sigismember(&mask, signal), here > alternate && here < alternate + sizeof alternate);
}

static void handle(int signal, int flags) {
	struct sigaction action = {.sa_sigaction = tell, .sa_flags = SA_SIGINFO | flags};
	sigaddset(&action.sa_mask, SIGURG);
	MUST(sigaction(signal, &action, NULL));
}

static void queue(void) {
	for (int i = 1; i <= 3; i++) {
		sigqueue(getpid(), SIGRTMIN + i % 2, (union sigval){i});
		kill(getpid(), SIGUSR1);
	}
	raise(SIGUSR2);
}

int main(void) {
	SHOW(sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, NULL));
	// Each signal that can be caught, but for those of the C library and the harness.
	for (int signal = 1; signal <= SIGRTMAX; signal++) {
		if (signal == SIGKILL || signal == SIGSTOP || signal == SIGURG || signal == SIGWINCH || (signal > SIGSYS && signal < SIGRTMIN))
			continue;
		handle(signal, (int[]){0, SA_ONSTACK, SA_NODEFER, SA_RESETHAND}[signal % 4]);
		raise(signal);
		struct sigaction old;
		sigaction(signal, NULL, &old);
		if (old.sa_handler == SIG_DFL)
			puts("reset");
	}

	sigset_t set, pending;
	sigemptyset(&set);
	for (int *signal = (int[]){SIGUSR1, SIGUSR2, SIGRTMIN, SIGRTMIN + 1, 0}; *signal; signal++) {
		handle(*signal, 0);
		sigaddset(&set, *signal);
	}
	sigprocmask(SIG_BLOCK, &set, NULL);
	queue();
	sigpending(&pending);
	SHOW(sigismember(&pending, SIGUSR1));
	sigprocmask(SIG_UNBLOCK, &set, NULL);

	sigprocmask(SIG_BLOCK, &set, NULL);
	queue();
	signal(SIGUSR1, SIG_IGN); // which discards it
	struct signalfd_siginfo infos[8];
	int count = SHOW(read(MUST(signalfd(-1, &set, 0)), infos, sizeof infos) / sizeof *infos);
	for (int i = 0; i < count; i++)
		printf("read %u %d %d\n", infos[i].ssi_signo, infos[i].ssi_code, infos[i].ssi_int);
	SHOW(RETRY(sigtimedwait(&set, NULL, &(struct timespec){0})));
	return 0;
}
