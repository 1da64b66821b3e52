// Calls beat every 200 microseconds. For each line on its input it prints its longest pause since the last, in microseconds.
#include <poll.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

long beats;

__attribute__((noipa)) void beat(long n) { beats = n; }

static long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

int main(void) {
	setlinebuf(stdout);
	char line[64];
	for (long n = 0, longest = 0, last = now();; n++) {
		beat(n);
		usleep(200);
		long next = now();
		if (next - last > longest) longest = next - last;
		last = next;
		if (poll(&(struct pollfd){0, POLLIN}, 1, 0) < 1) continue;
		if (read(0, line, sizeof line) < 1) return 0;
		printf("longest %ld\n", longest);
		longest = 0;
	}
}
