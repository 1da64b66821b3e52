// Backstep comes and goes while the program waits for a pipe.
// variants: plain thread+handled
#include "harness/harness.h"

int main(void) {
	int ends[2];
	MUST(pipe(ends));
	pid_t child = MUST(fork());
	if (child == 0) {
		attach_now();
		MUST(write(ends[1], "a", 1));
		detach_now();
		MUST(write(ends[1], "b", 1));
		_exit(0);
	}
	close(ends[1]);
	for (char byte; SHOW(read(ends[0], &byte, 1)) > 0;)
		SHOW(byte);
	reap(child);
	return 0;
}
