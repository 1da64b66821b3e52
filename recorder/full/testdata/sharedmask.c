// Blocks a set whose SIGTRAP bit a child keeps changing, and ends with 0 if it still has its handler.
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void handler(int signal) { (void)signal; }

int main(void) {
	volatile unsigned long *set = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), *began = set + 64;
	unsigned long none = 0;
	struct sigaction action = {.sa_handler = handler};
	sigaction(SIGTRAP, &action, 0);
	if (fork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (*began = 1;;) *set ^= 1 << (SIGTRAP - 1);
	}
	while (!*began) usleep(1000);
	for (int round = 0; round < 3000 && action.sa_handler == handler; round++) {
		syscall(SYS_rt_sigprocmask, SIG_BLOCK, set, 0, 8);
		sigaction(SIGTRAP, 0, &action);
		syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, 0, 8);
	}
	return action.sa_handler != handler;
}
