// Calls that the recorder cannot follow, each in a process of its own, from a caller with no other way.
// variants: plain
// modes: record stub-recording
#include "harness/harness.h"

int main(int argc, char **argv) {
	static char parameters[120];
	if (argc > 1) return SHOW(syscall(SYS_memfd_secret, 0) >= 0), 0;
	pid_t child = MUST(fork());
	if (!child) execl(argv[0], argv[0], "secret", NULL);
	reap(child);
	SHOW(syscall(SYS_io_uring_setup, 4, parameters) >= 0);
}
