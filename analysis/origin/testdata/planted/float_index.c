// -O2: a scale that is a double becomes an index.
#include <pthread.h>

static double scale = 1;
static int buckets[64];

static void *calibrate(void *unused) {
	scale = 1e9; // BUG
	return 0;
}

__attribute__((noipa)) static void count(void) {
	buckets[(long)(scale * 2.5)]++; // way
}

int main(void) {
	pthread_t t;
	pthread_create(&t, 0, calibrate, 0);
	pthread_join(t, 0);
	count();
	return buckets[2];
}
