// With an argument, this prints what the compiler knows of its own layout. Without, it crashes three calls deep.
#include <stddef.h>
#include <stdio.h>

enum colour { RED, GREEN = 5 };

struct record {
	char tag;
	double weight;
	unsigned low : 3, high : 9;
	struct record *next;
	short grid[2][3];
	enum colour colour;
};

struct record records[4];
__thread char first_local = 1;
__thread long long second_local __attribute__((aligned(32)));
int *volatile nowhere;

static inline __attribute__((always_inline)) int scale(int n)
{
	records[0].tag++; // inlined
	// One statement, for gdb leaves out an inlined function at the first instruction of each of its ranges.
	__asm__ volatile("nop\n\tmovl $0, (%0)" : : "r"(nowhere) : "memory");
	return n * 3;
}

__attribute__((noipa)) int leaf(int n)
{
	int scaled = scale(n);
	return scaled + records[n & 3].tag;
}

__attribute__((noipa)) int hop(int n)
{
	return leaf(n + 1); // a tail call
}

__attribute__((noipa)) int sum(int count)
{
	int total = 0;
	// blank
	for (int i = 0; i < count; i++) {
		total += hop(i); // loop
	}
	return total;
}

#define MEMBER(name) printf(#name " %zu %zu\n", offsetof(struct record, name), sizeof records[0].name)
#define LOCAL(name) printf(#name " %td\n", (char *)&name - (char *)__builtin_thread_pointer())

int main(int argc, char **argv)
{
	if (argc == 1)
		return sum(argc + 1) + 1;
	printf("record 0 %zu\n", sizeof(struct record));
	MEMBER(tag), MEMBER(weight), MEMBER(next), MEMBER(grid), MEMBER(colour);
	LOCAL(first_local), LOCAL(second_local);
	return 0;
}
