// Computes for long over much memory, with calls, signals and changes of its mappings in between.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WORDS = 1 << 19, EXTRA = 1 << 18 };
static unsigned long table[WORDS], seed = 1;
volatile long once, round_now, noise;

static void handler(int signal) { seed += signal; }

__attribute__((noipa)) void halfway(void) {}

int main(void) {
	int random = open("/dev/urandom", O_RDONLY);
	signal(SIGUSR1, handler);
	for (; round_now < 60; round_now++) {
		char *extra = mmap(0, EXTRA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (read(random, extra, EXTRA) != EXTRA) return 1;
		noise += extra[round_now];
		if (round_now % 2) munmap(extra, EXTRA);
		raise(SIGUSR1);
		if (round_now == 2) once = 1;
		if (round_now == 30) halfway();
		for (int i = 0; i < 4 * WORDS; i++) table[i % WORDS] += seed = seed * 6364136223846793005UL + 1;
	}
	printf("%lx\n", table[7]);
}
