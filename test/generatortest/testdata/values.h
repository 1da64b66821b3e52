// Seeded numbers, and the making of a call.

static __thread uint64_t state;
static int tracing;

static uint64_t draw(void) {
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state ^ state >> 29) * 0xbf58476d1ce4e5b9 >> 11;
}

static long below(long n) { return draw() % n; }

static int one_in(int n) { return below(n) == 0; }

#define ANY(...) ({ long choices[] = {__VA_ARGS__}; choices[below(LENGTH(choices))]; })

#define must(call) ({ long result = (long)(call); if (result == -1) perror(#call), exit(2); result; })

static long length(void) {
	if (one_in(40))
		return ANY(-1, 0x7fffffff, 0x80000000, 0x100000005, 2 << 20);
	return ANY(below(9), below(65), below(600), 512 * below(17), below(3 * PAGE), 2 * PAGE);
}

static long flags(void) { return ANY(0, 0, 0, 1 << below(4), 1 << below(12), 1L << below(33)); }

static long make(long number, long *a) {
	long result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (tracing)
		dprintf(2, "%ld(%#lx, %#lx, %#lx, %#lx, %#lx, %#lx) = %ld\n", number, a[0], a[1], a[2], a[3], a[4], a[5], result == -1 ? -errno : result);
	return result;
}

#define CALL(number, ...) make(number, (long[6]){__VA_ARGS__})

// show_sum puts a value in a register at an event, where replay checks it even without --paranoid.
static void show_sum(uint64_t sum) { syscall(SYS_getppid, sum); }
