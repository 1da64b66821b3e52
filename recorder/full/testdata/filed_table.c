// A hot loop jumps through a table in a mapped file, which the test changes. It prints how often it went the old way after that.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

void *table[512] __attribute__((aligned(4096)));

int main(int argc, char **argv) {
	void *labels[] = {&&old, &&old, &&new, &&new};
	int file = creat(argv[1], 0600);
	if (write(file, labels, sizeof labels) < 0 || close(file)) return 1;
	if (mmap(table, sizeof table, PROT_READ, MAP_PRIVATE | MAP_FIXED, open(argv[1], O_RDONLY), 0) != table) return 1;
	for (unsigned long turn = 0, stale = 0;; turn++) {
		void *volatile *seen = table;
		int changed = (seen[0] == &&new) & (seen[1] == &&new);
		goto *table[turn & 1];
	old:
		stale += changed;
		continue;
	new:
		return printf("%lu\n", stale) < 0;
	}
}
