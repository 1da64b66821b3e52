// Does argv[1] rounds, or with 0 as many as each line of its input says. Each reads argv[2] KiB that do not compress.
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static char noise[1 << 20];

__attribute__((noipa)) void turn(long size) {
	if (size) getrandom(noise, size, 0);
}

static void run(long rounds, long size) {
	while (rounds--) turn(size);
	puts("done");
}

int main(int argc, char **argv) {
	long rounds = atol(argv[1]), size = atol(argv[2]) << 10;
	setlinebuf(stdout);
	if (rounds) {
		run(rounds, size);
		return 0;
	}
	puts("ready");
	while (scanf("%ld", &rounds) == 1) run(rounds, size);
	return 0;
}
