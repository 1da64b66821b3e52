// Takes values that never reach a general register, so that only a check of memory or of the
// vector registers can tell if a replay has them wrong. Usage: witness sleep|wait [big] [fork]
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BIG (40 << 20)

char inbox[4096] __attribute__((aligned(4096)));
char untouched[1 << 16];
volatile long proceed;
static int sleeps;

__attribute__((noinline)) void mark(int n) { asm volatile("" ::"r"(n) : "memory"); }

// Gives the recorder time to end a segment.
static void linger(void) {
	if (sleeps) {
		usleep(300 * 1000);
		munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
	}
	while (!sleeps && !proceed) {}
	proceed = 0;
}

static void handler(int signal) {}

static int has(char **argv, const char *word) {
	while (*argv && strcmp(*argv, word)) argv++;
	return *argv != 0;
}

int main(int argc, char **argv) {
	int ends[2], forks = has(argv, "fork");
	sleeps = has(argv, "sleep");
	if (has(argv, "big")) memset(malloc(BIG), 1, BIG);
	inbox[0] = 1;
	signal(SIGUSR1, handler);
	if (pipe(ends) || write(ends[1], "what the kernel wrote", 21) != 21) return 1;
	mark(1);
	linger();

	mark(2);
	if (read(ends[0], inbox + 100, 21) != 21) return 1;
	mark(3);
	if (forks && fork() == 0) { // it shares the page until its parent ends
		close(ends[1]);
		_exit(read(ends[0], inbox, 1));
	}
	asm volatile("movdqu %0, %%xmm15" ::"m"(*(const char(*)[16]) "in a vector reg."));
	syscall(SYS_kill, getpid(), SIGUSR1);
	mark(4);
	linger();

	mark(5);
	return 0;
}
