// Echoes lines from its terminal, with the count of SIGWINCH so far. With an argument it first makes its own group.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t resizes;

static void count(int number) { resizes++; }

int main(int argc, char **argv) {
	signal(SIGWINCH, count);
	if (argc > 1)
		setpgid(0, 0);
	puts("listening");
	for (char line[99]; fgets(line, sizeof line, stdin);)
		printf("after %d resizes: %s", resizes, line);
	return 7;
}
