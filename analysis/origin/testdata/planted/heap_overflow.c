// -O2: a loop runs off its block, into the next one.
#include <stdlib.h>

struct user { long *quota; };
static long quota = 9;
static volatile int count = 5;

__attribute__((noipa)) static void clear(long *scores, int n) {
	for (int i = 0; i < n; i++)
		scores[i] = -1; // BUG beyond
}

__attribute__((noipa)) static long allowed(struct user *user) {
	return *user->quota; // way
}

int main(void) {
	long *scores = malloc(3 * sizeof *scores); // allocated
	struct user *volatile user = malloc(sizeof *user);
	user->quota = &quota;
	clear(scores, count);
	return allowed(user);
}
