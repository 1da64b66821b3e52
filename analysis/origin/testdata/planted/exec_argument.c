// -O2: a program passes a bad argument to the one that it execs.
#include <unistd.h>

static char level[2] = "5";

__attribute__((noipa)) static void lower(char *text) {
	text[0] = '0'; // BUG
}

int main(int argc, char **argv) {
	if (argc > 1)
		return 100 / (argv[1][0] - '0'); // way
	lower(level);
	execl(argv[0], argv[0], level, (char *)0); // way
	return 1;
}
