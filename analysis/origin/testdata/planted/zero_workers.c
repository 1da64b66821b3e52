// -O2: a divisor is worked out wrongly, kept in a register through a long loop, and sorted.
#include <stdlib.h>

struct pool { long id, workers; };
static volatile long cores = 1, spin;

static int by_id(const void *a, const void *b) { return ((struct pool *)a)->id - ((struct pool *)b)->id; }

__attribute__((noipa)) static void configure(struct pool *pool, long id) {
	long workers = id == 5 ? cores - 1 : 4; // BUG
	for (long i = 0; i < 3000000; i++)
		spin = i;
	pool->id = id;
	pool->workers = workers; // way
}

int main(void) {
	struct pool pools[8];
	for (int i = 0; i < 8; i++)
		configure(&pools[i], i * 5 % 8);
	qsort(pools, 8, sizeof *pools, by_id); // way
	return 1000 / pools[5].workers; // way
}
