// A few system calls, and a wait.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

__attribute__((noipa)) void rests(void) { usleep(200000); }

int main(void) {
	int ends[2];
	char got[8];
	openat(AT_FDCWD, "/no/such file", O_WRONLY | O_CLOEXEC);
	if (pipe(ends) || dup2(ends[0], 20) < 0 || dup2(ends[1], 21) < 0) return 1;
	if (write(21, "a\0b\n", 4) != 4 || read(20, got, sizeof got) != 4) return 1;
	rests();
	return 3;
}
