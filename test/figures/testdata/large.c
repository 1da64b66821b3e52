// Rewrites 64 MiB as often as its argument says, and then calls end.
#include <stdlib.h>

enum { WORDS = 8 << 20 };
unsigned long *volatile heap;

__attribute__((noipa)) void end(void) {}

int main(int argc, char **argv) {
	unsigned long *words = heap = calloc(WORDS, sizeof *words), x = 1;
	for (int rounds = atoi(argv[1]); rounds > 0; rounds--)
		for (int i = 0; i < WORDS; i++)
			x ^= x << 13, x ^= x >> 7, x ^= x << 17, words[i] += x;
	end();
}
