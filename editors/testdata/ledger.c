// Changes a few values, at lines that tests name.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct { int low : 4, high : 4; } flags;
int total, untouched;

static void add(int amount) {
	int doubled = 2 * amount;
	total += doubled;
}

int main(int argc, char **argv) {
	for (int i = 1; i <= 3; i++)
		add(i);
	flags.low = 3;
	flags.high = 5;
	signal(SIGUSR1, SIG_IGN);
	if (getenv("LEDGER_SIGNAL")) raise(SIGUSR1);
	printf("total %d\n", total);
	if (argc > 1) execv(argv[1], argv + 1);
	return 7;
}
