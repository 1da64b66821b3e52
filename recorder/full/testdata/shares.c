// Ends with 0 if it still shares its memory with a child, which only waits, after some calls.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { KIB = 16 << 10 };
char *volatile heap;

int main(void) {
	int ends[2], own = KIB;
	char line[256];
	heap = memset(malloc(KIB << 10), 1, KIB << 10);
	if (pipe(ends)) return 1;
	if (fork() == 0) close(ends[1]), _exit(read(ends[0], line, 1));
	for (FILE *usage = fopen("/proc/self/smaps_rollup", "r"); fgets(line, sizeof line, usage);) sscanf(line, "Private_Dirty: %d", &own);
	return own > KIB / 2;
}
