// -O2: a record with a null name is moved by realloc and qsort.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct record { long key; const char *name; char note[24]; };

static int by_key(const void *a, const void *b) { return ((struct record *)a)->key - ((struct record *)b)->key; }

__attribute__((noipa)) static void forget(struct record *r) {
	r->name = 0; // BUG
}

int main(void) {
	struct record *all = 0;
	for (int i = 0; i < 300; i++) {
		all = realloc(all, (i + 1) * sizeof *all); // way
		all[i] = (struct record){i * 7919 % 301, "x"};
		if (i == 77) forget(&all[i]);
		strdup("keeps the array from growing in place");
	}
	qsort(all, 300, sizeof *all, by_key); // way
	size_t total = 0;
	for (int i = 0; i < 300; i++)
		total += strlen(all[i].name); // way
	return total;
}
