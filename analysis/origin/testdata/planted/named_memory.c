// -O2: a program that was exec'd maps a memfd at another address, and leaves a bad offset there.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct board { long offset; char text[100]; };

__attribute__((noipa)) static void plan(struct board *b) {
	b->offset = 1L << 41; // BUG
}

int main(int argc, char **argv) {
	if (argc > 1) {
		struct board draft = {0};
		mmap(0, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		struct board *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, 9, 0);
		plan(&draft);
		memcpy(shared, &draft, sizeof draft); // way
		return 0;
	}
	dup2(memfd_create("board", 0), 9);
	ftruncate(9, 4096);
	struct board *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, 9, 0);
	if (fork() == 0) execl(argv[0], argv[0], "child", (char *)0);
	wait(0);
	return shared->text[shared->offset]; // way
}
