// Reports what it was started with, and then ticks until `ticks` is made negative.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

volatile long ticks;

static void *tick(void *unused) {
	while (ticks >= 0) {
		ticks++;
		usleep(1000);
	}
	return unused;
}

int main(int argc, char **argv) {
	char line[80] = "", dir[4096];
	if (argc > 1) fgets(line, sizeof line, stdin);
	printf("[%s] [%s] [%s] [%s] [%s]\n", argv[argc - 1], getenv("GREETING"), getenv("HOME") ?: "homeless", getcwd(dir, sizeof dir), line);
	fputs("bad \xff byte, split \xc3", stderr);
	usleep(1000);
	fputs("\xa9, no newline", stderr);
	pthread_t thread;
	pthread_create(&thread, 0, tick, 0);
	pthread_join(thread, 0);
	return 5;
}
