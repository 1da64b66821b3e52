// Writes to globals argv[1] times on each of two threads, in many ways, and to their neighbours.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct { char before; char flag; short count; int total; double mean; long pair[2]; long after; } state;
long rounds, *pointer = &state.after, table[64];
void *(*volatile copy)(void *, const void *, size_t) = memcpy;

__attribute__((noipa)) void store(long *to, long value) { *to = value; }

void *work(void *unused) {
	for (long i = 0; i < rounds; i++) {
		*(volatile char *)&state.before = i, *(volatile char *)&state.flag = i > 9;
		*(volatile short *)&state.count += 1;
		__atomic_fetch_add(&state.total, 3, __ATOMIC_SEQ_CST);
		*(volatile double *)&state.mean = i / 2.0;
		store(&state.after, i), store(&table[i & 63], i), store(&state.pair[i & 1], i);
		if (i % 50 == 0) copy(state.pair, table, sizeof state.pair), getppid();
	}
	return unused;
}

int main(int argc, char **argv) {
	pthread_t other;
	rounds = atol(argv[1]);
	pthread_create(&other, 0, work, 0);
	work(0);
	return pthread_join(other, 0);
}
