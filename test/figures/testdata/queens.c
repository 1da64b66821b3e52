// Counts the ways to place thirteen queens: short functions, deep recursion and branches that are hard to predict.
int printf(const char *format, ...); // cc1 alone finds no headers

enum { SIZE = 13, ALL = (1 << SIZE) - 1 };

__attribute__((noipa)) static int is_free(unsigned attacked, int column) { return !(attacked >> column & 1); }

static long place(unsigned columns, unsigned left, unsigned right) {
	long ways = columns == ALL;
	for (int column = 0; column < SIZE; column++)
		if (is_free(columns | left | right, column)) {
			unsigned bit = 1u << column;
			ways += place(columns | bit, (left | bit) << 1, (right | bit) >> 1);
		}
	return ways;
}

int main(void) { printf("%ld\n", place(0, 0, 0)); }
