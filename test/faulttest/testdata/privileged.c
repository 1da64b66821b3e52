// Shows its rights and what it was started with. Given "fexecve PATH", it runs that by a descriptor.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
	if (argc == 3 && !strcmp(argv[1], "fexecve")) return fexecve(open(argv[2], O_PATH | O_CLOEXEC), argv + 2, environ);
	unsigned header[2] = {0x20080522}, capabilities[6];
	syscall(SYS_capget, header, capabilities);
	char name[16];
	prctl(PR_GET_NAME, name);
	printf("@ user %d, group %d, capabilities %x, descriptor %d, %s,", geteuid(), getegid(), capabilities[1], dup(0), getenv("MARK"));
	for (int i = 0; i < argc; i++) printf(" [%s]", argv[i]);
	printf(" %s\n", getenv("NAMED") ? name : "");
	return 3;
}
