// A file system can be unmounted once the program has unmapped its files.
// variants: plain thread
// modes: record stub-recording
// namespaces: yes
#include "harness/harness.h"
#include <sys/mount.h>

static void work(void) {
	for (volatile int i = 0; i < 20000000; i++) {}
}

static void map_and_unmount(size_t size, int access, int prot, int flags) {
	MUST(mount("none", "mount", "tmpfs", 0, NULL));
	int fd = MUST(creat("mount/data", 0700));
	MUST(pwrite(fd, "x", 1, size - 1));
	close(fd);
	fd = MUST(open("mount/data", access));
	char *map = mmap(NULL, size, prot, flags, fd, 0);
	close(fd);
	work();
	SHOW(map[size - 1]);
	MUST(munmap(map, size));
	SHOW(umount("mount"));
}

int main(void) {
	MUST(mkdir("mount", 0700));
	map_and_unmount(100, O_RDONLY, PROT_READ, MAP_PRIVATE);
	map_and_unmount(5 << 20, O_RDONLY, PROT_READ | PROT_EXEC, MAP_PRIVATE);
	map_and_unmount(1 << 20, O_RDONLY, PROT_READ, MAP_SHARED);
	map_and_unmount(1 << 20, O_RDWR, PROT_READ | PROT_WRITE, MAP_SHARED);
}
