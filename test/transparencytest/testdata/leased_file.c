// A lease on a mapped file outlasts an attach. Its break would be a fatal SIGIO.
// variants: plain
// modes: attach-record
#include "harness/harness.h"

int main(void) {
	int fd = MUST(creat("data", 0600));
	MUST(write(fd, "text", 4));
	close(fd);
	fd = MUST(open("data", O_RDONLY));
	char *map = mmap(NULL, 4, PROT_READ, MAP_PRIVATE, fd, 0);
	SHOW(fcntl(fd, F_SETLEASE, F_WRLCK));
	attach_now();
	SHOW(map[0]);
	SHOW(fcntl(fd, F_GETLEASE));
	detach_now();
}
