// The stack grows under a limit on address space.
// variants: plain
// modes: record trace stub-recording
#include "harness/harness.h"
#include <sys/resource.h>

static int descend(int depth) {
	volatile char frame[4000] = {1};
	return depth ? descend(depth - 1) + frame[0] : 0;
}

int main(void) {
	SHOW(setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 64 << 20}));
	SHOW(descend(500));
	return 0;
}
