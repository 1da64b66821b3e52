// A child writes to shared memory that it has at another address: in the same program, or with "exec" in another.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FD = 9, SIZE = 4096 };
volatile long *shared;

static void *map(void) { return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, FD, 0); }

void scribble(void) {
	map();
	volatile long *own = map();
	*own = 42;
	exit(0);
}

void seen(long value) {}

int main(int argc, char **argv) {
	if (!strcmp(argv[1], "child")) scribble();
	ftruncate(dup2(memfd_create("shared", 0), FD), SIZE);
	shared = map();
	*shared = 1;
	if (fork() == 0) {
		munmap((void *)shared, SIZE);
		if (!strcmp(argv[1], "exec")) execl(argv[0], argv[0], "child", NULL);
		scribble();
	}
	wait(NULL);
	seen(*shared);
}
