// Arguments and results in each place that the calling conventions have.
#define _FILE_OFFSET_BITS 64
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

volatile long long sink;
volatile int counter;
int shared;
__thread int per_thread = 41;

KEEP int add(int a, int b) { return a + b; }
KEEP long long wide(int a, long long b, int c, long long d) { return a + b + c + d; }
KEEP double mixed(float e, double f, float g) { return e + f + g; }
KEEP float halve(float h) { return h / 2; }
KEEP double variadic(double v, ...) { return v * 2; }
KEEP long double extended(long double q) { return q * 3; }
KEEP int many(int a1, int a2, int a3, int a4, int a5, int a6, int a7, int a8, int a9, char last) { return a1 + a5 + a9 + last; }
KEEP int forward(int n) { return add(n, 1); }
KEEP int either(int n) { return n ? n + 305419896 : puts("zero"); }
KEEP int increment(void) { return __atomic_add_fetch(&shared, 1, __ATOMIC_SEQ_CST); }

int main(int argc, char **argv) {
	for (int i = 0; i < 3; i++) {
		counter = add(i, 10);
		sink = getppid();
	}
	sink = wide(1, 5000000000, -3, -7000000000);
	sink = mixed(0.5, 1.25, 2);
	sink = halve(5);
	sink = variadic(1.5, 2);
	sink = extended(-1.5);
	sink = many(1, 2, 3, 4, 5, 6, 7, 8, 9, 10);
	sink = forward(20);
	sink = either(1);
	sink = increment() + increment();
	sink = pread(-1, NULL, 7, 5000000000);
	sink = strlen(argv[0]);
	return 7;
}
