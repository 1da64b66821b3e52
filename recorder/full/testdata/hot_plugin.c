// Built with different values of SEED, it gives libraries of one layout, whose code and jump tables differ.
__attribute__((noinline)) static unsigned long mix(unsigned long x) { return x * 31 + SEED; }

unsigned long work(int turns) {
	static void *const steps[] = {&&add, &&flip, &&call, &&add, &&call, &&flip, &&call, &&add};
	static void *const table[][2] = {{&&add, &&flip}, {&&flip, &&add}};
	unsigned long x = 1;
next:
	if (!turns--) return x;
	goto *(turns & 8 ? steps[turns & 7] : table[SEED & 1][turns & 1]);
add:
	x += SEED;
	goto next;
flip:
	x ^= x >> SEED;
	goto next;
call:
	x = mix(x);
	goto next;
}
