// Keeps values in registers when it is optimized.
#include <stdlib.h>
#include <unistd.h>

volatile long sink, rounds = 300000;

__attribute__((noipa)) long pick(long n) { return 3 * n + 1; }

__attribute__((noipa)) long churn(long seed) {
	long key = pick(seed);
	for (long i = 0; i < rounds; i++)
		sink += key ^ i;
	getppid();
	sink = key + seed;
	return pick(key) + key + seed;
}

__attribute__((noipa)) long descend(long depth) {
	long mark = pick(depth);
	for (int i = 0; i < 4; i++)
		sink += depth > 0 && i == 1 ? descend(depth - 1) : mark;
	sink = mark;
	return pick(mark) + mark;
}

int main(void) {
	long first = churn(4);
	sink = descend(6);
	return first == 0;
}
