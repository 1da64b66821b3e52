// Arguments that their functions forget, and that only a caller's call site still knows.
#define KEEP __attribute__((noipa))

volatile long sink;

KEEP void clobber(long a, long b, double c) { sink = a + b + c; }

KEEP void forgets(long n, double x) {
	clobber(n + 1, 0, x + 1);
	sink = 0; // FORGOTTEN
}

KEEP void relays(long n) {
	forgets(n, 0.5);
	sink = 1;
}

// What is passed to this is not what its tail call passes on.
KEEP void jumps(long n, double x) { forgets(n * 2, x * 2); }

int main(int argc, char **argv) {
	forgets(7, 1.5);
	forgets(argc + 10, 2.5);
	relays(30);
	jumps(40, 3.5);
	forgets(sink, 4.5);
	sink = argc;
}
