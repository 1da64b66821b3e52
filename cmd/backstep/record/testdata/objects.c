#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) void mark(long n) {}

// The parent spins until its child has written to it, so only the exact moment replays.
static void mailbox(void) {
	static volatile long box;
	pid_t parent = getpid();
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	for (long n = 1; n <= 3; n++) {
		if (fork() == 0) _exit(syscall(SYS_process_vm_writev, parent, &(struct iovec){&n, sizeof n}, 1, &(struct iovec){(long *)&box, sizeof n}, 1, 0) < 0);
		while (box != n) {}
		mark(box);
		wait(NULL);
	}
}

// A log of 4 MiB is mapped again each time that it has grown.
static void grow(const char *path, const char *how) {
	static long entry[1 << 14];
	int writer = open(path, O_CREAT | O_RDWR | O_APPEND, 0600);
	long *map = NULL;
	for (long n = 1; n <= 32; n++) {
		size_t size = n * sizeof entry;
		getrandom(entry, sizeof entry, 0);
		entry[0] = n;
		write(writer, entry, sizeof entry);
		if (strcmp(how, "closed") == 0) close(writer);
		int reader = open(path, O_RDONLY);
		map = map ? mremap(map, size - sizeof entry, size, MREMAP_MAYMOVE) : mmap(NULL, size, PROT_READ, MAP_SHARED, reader, 0);
		close(reader);
		mark(map[(size - sizeof entry) / sizeof *map]);
		if (strcmp(how, "mremap") != 0) munmap(map, size), map = NULL;
		if (strcmp(how, "closed") == 0) writer = open(path, O_WRONLY | O_APPEND);
	}
}

volatile long *shared;
long peek(void) { return *shared; }

// At the first mark the program has not seen its child's store, and at the second it has.
static void unread(void) {
	sigblock(sigmask(SIGCHLD)); // or the recorder would see the store at that signal, which may come just before the mark
	shared = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (fork() == 0) usleep(1000), *shared = 7, _exit(0);
	for (volatile int i = 0; i < 1000000; i++) {}
	mark(1);
	wait(NULL);
	mark(peek());
}

int main(int argc, char **argv) {
	if (argc == 1) mailbox();
	else if (argc == 2) unread();
	else grow(argv[1], argv[2]);
	return 0;
}
