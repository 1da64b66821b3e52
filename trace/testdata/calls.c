// Calls hit argv[1] times, with a pause of argv[2] microseconds after each, and prints the seconds that took.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

volatile long sink;
__thread volatile long latest;

__attribute__((noipa)) void hit(long i) { sink = i; }

int main(int argc, char **argv) {
	long count = atol(argv[1]), pause = argc > 2 ? atol(argv[2]) : 0;
	struct timespec start, end;
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (long i = 0; i < count; i++) {
		latest = i;
		hit(i);
		if (pause) usleep(pause);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	fprintf(stderr, "elapsed %f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
	return 0;
}
