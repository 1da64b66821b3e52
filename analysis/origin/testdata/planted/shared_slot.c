// -O2: one of two children leaves a bad index in shared memory.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long table[8];

int main(void) {
	volatile long *slot = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	*slot = 1;
	if (fork() == 0) {
		*slot = 2;
		_exit(0);
	}
	wait(0);
	if (fork() == 0) {
		*slot = 1L << 40; // BUG
		_exit(1);
	}
	wait(0);
	return table[*slot]; // way
}
