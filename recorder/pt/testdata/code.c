// Comes by a byte of code in the way that its first argument says. The others name a directory, and a file in it.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#define FIXED ((char *)0x10000000)
enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, CANNOT = 77 };

extern char text[];
__asm__(".pushsection .text; .balign 4096; text: .byte 1, 0; .balign 4096; .popsection");

static void patch(char *code, char value) {
	mprotect(code, PAGE, RW);
	*(volatile char *)code = value;
	mprotect(code, PAGE, RX);
}

static void create(const char *path, char value) {
	unlink(path);
	write(open(path, O_WRONLY | O_CREAT, 0600), &value, 1);
}

static void map(const char *path) { mmap(FIXED, PAGE, RX, MAP_PRIVATE | MAP_FIXED, open(path, O_RDONLY), 0); }

int main(int argc, char **argv) {
	const char *mode = argv[1], *directory = argv[2], *path = argv[3];
	raise(SIGUSR1);
	if (!strcmp(mode, "patches")) {
		patch(text, 2);
	} else if (!strcmp(mode, "patches_twice")) {
		patch(text, 2);
		patch(text, 3);
	} else if (!strcmp(mode, "writes_unseen")) {
		pwrite(open("/proc/self/mem", O_WRONLY), "\2", 1, (off_t)text);
	} else if (!strcmp(mode, "generates")) {
		patch(mmap(FIXED, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), 4);
	} else if (!strcmp(mode, "aliases")) {
		map(path);
		*(char *)mmap(NULL, PAGE, RW, MAP_SHARED, open(path, O_RDWR), 0) = 5;
	} else if (!strcmp(mode, "replaces_file")) {
		map(path);
		raise(SIGUSR1);
		create(path, 9);
	} else if (!strcmp(mode, "contained")) {
		if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) || mount("none", directory, "tmpfs", 0, NULL))
			return CANNOT;
		create(path, 7);
		map(path);
	}
	raise(SIGUSR2);
}
