// Variables of every kind, and the places to look at them from.
#include <stdbool.h>
#include <string.h>

#define KEEP __attribute__((noipa))

enum colour { RED, GREEN = 5 };
struct item {
	int id;
	const char *label;
	struct item *next;
	unsigned flags : 3;
	int delta : 5;
	enum colour colour;
	short pair[2];
	bool ready;
};

volatile long counter, sink;
__thread int per_thread = 41;
struct item last = {2, "last"};
const char *hostile = "a\x1b[2J\n\"\\\x7f\xc2\x9b\xff";
char buffer[8] = "abc";

KEEP int add(int a, long b, char c) { return sink = a + b + c; }
KEEP double scale(double x, float factor) { return x * factor; }
KEEP int inspect(struct item *item, const char *name) { return sink = item->id + strlen(name); }
KEEP int forward(int n) { return add(n, 1, 0); }
static inline __attribute__((always_inline)) void inlined(long n) { sink = n; }

KEEP int locals(int n) {
	int squares[3] = {n, n * n, -1};
	int total = add(squares[0], squares[1], 0);
	sink = total; // LOCALS
	return forward(total);
}

KEEP void forgets(int gone) {
	sink = gone;
	scale(sink, 2);
	asm volatile("" ::: "di", "memory");
	counter += 0; // FORGOTTEN
}

KEEP void forgets_part(long n) {
	struct { long gone, kept; } both = {sink, n + 5};
	sink = both.gone;
	inspect(&last, "");
	sink = both.kept; // PARTLY
}

int main(int argc, char **argv) {
	struct item first = {1, "first", &last, 5, -3, GREEN, {7, -8}, true};
	for (int i = 0; i < 3; i++) {
		inspect(&first, i == 1 ? "one" : "other");
		counter += 10;
	}
	per_thread++;
	sink = scale(1.5, 0.1f);
	locals(argc + 3);
	inlined(argc + 70);
	inlined(argc + 80);
	sink = argc + 8;
	forgets(sink);
	forgets_part(argc);
	return 7;
}
