// Changes its signal mask all the time under a fast timer, and ends with 0 if the mask is always what it should be.
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#define BIT(signal) (1UL << (signal - 1))
#define REQUIRE(holds) if (!(holds)) _exit(__LINE__)

static volatile unsigned long blocked, handled;

static void handler(int signal) {
	REQUIRE(!(blocked & BIT(signal)));
	handled |= BIT(signal);
}

static void change(int how, unsigned long set) {
	unsigned long before = blocked, old = -1;
	unsigned long after = how == SIG_BLOCK ? before | set : how == SIG_UNBLOCK ? before & ~set : set;
	blocked = before & after;
	REQUIRE(syscall(SYS_rt_sigprocmask, how, &set, &old, 8) == 0 && old == before);
	blocked = after;
}

int main(void) {
	static const int usual[] = {SIGALRM, SIGUSR1, SIGCHLD, 60}, rare[] = {SIGTRAP, SIGSEGV, SIGBUS};
	struct itimerval often = {{0, 3000}, {0, 3000}};
	unsigned long random = 1, now;
	signal(SIGALRM, handler);
	signal(SIGUSR1, handler);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, 0, 8);
	setitimer(ITIMER_REAL, &often, 0);
	for (int round = 0; round < 50000 || !(handled & BIT(SIGALRM)); round++) {
		random = random * 6364136223846793005UL + 1;
		change((random >> 40) % 3, BIT(usual[random >> 62]) | BIT(usual[random >> 60 & 3]));
		if (round % 500 != 0) continue;

		change(SIG_BLOCK, BIT(SIGUSR1) | BIT(rare[round % 3]));
		change(SIG_BLOCK, BIT(SIGCHLD));
		change(SIG_UNBLOCK, BIT(rare[round % 3]));
		__atomic_and_fetch(&handled, ~BIT(SIGUSR1), __ATOMIC_RELAXED);
		kill(getpid(), SIGUSR1);
		change(SIG_UNBLOCK, BIT(SIGUSR1));
		REQUIRE(handled & BIT(SIGUSR1));

		REQUIRE(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 8, 0, 8) == -1 && errno == EFAULT);
		REQUIRE(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 0, 8, 8) == -1 && errno == EFAULT);
		REQUIRE(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 0, &now, 8) == 0 && now == blocked);
	}
}
