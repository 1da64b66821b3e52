// A stack through inlined code, a tail call, libc and a signal handler.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

volatile int sink;

KEEP void leaf(int n) { sink = n; }

static void handler(int signal) {
	leaf(signal);
	sink = getppid();
}

static inline __attribute__((always_inline)) void inlined(void) { raise(SIGUSR1); }

static int compare(const void *a, const void *b) {
	inlined();
	return *(int *)a - *(int *)b;
}

KEEP void sort(int count) {
	int numbers[count];
	for (int i = 0; i < count; i++) numbers[i] = -i;
	qsort(numbers, count, sizeof(int), compare);
	sink = numbers[0];
}

KEEP void jumps(int count) { sort(count + 1); }

KEEP void recurse(int depth) {
	if (depth) recurse(depth - 1);
	else jumps(1);
	sink++;
}

int main(void) {
	signal(SIGUSR1, handler);
	recurse(3);
	return 0;
}
