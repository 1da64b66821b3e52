// Spoils a pointer in the heap, works for some seconds, and only then uses it.
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SLOTS = 1 << 16, WORDS = 8 << 20 };
struct account { long *balance; };
static unsigned long state = 1;

static unsigned long next(void) { return (state = state * 6364136223846793005UL + 1442695040888963407UL) >> 33; }

__attribute__((noipa)) static void compute(unsigned long *words) { words[next() % WORDS] += state; }

__attribute__((noipa)) static void allocate(unsigned long *words) {
	void **slot = (void **)&words[next() % SLOTS];
	free(*slot);
	*slot = malloc(16 + next() % 256);
}

__attribute__((noipa)) static void spoil(struct account *account) { account->balance = (long *)8; }

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
	void (*work)(unsigned long *) = strcmp(argv[1], "allocating") ? compute : allocate;
	unsigned long *words = calloc(WORDS, sizeof *words);
	struct account *volatile account = malloc(sizeof *account);
	spoil(account);
	for (double end = now() + atof(argv[2]); now() < end;)
		for (int i = 0; i < 100000; i++)
			work(words);
	return *account->balance;
}
