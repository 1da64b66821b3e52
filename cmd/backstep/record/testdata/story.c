// Does what argv[1] names.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#ifndef EDITION
#define EDITION 1
#endif

int edition = EDITION;
volatile long counter;
unsigned secret;
int twice(int n) __attribute__((weak)); // in library.c

__attribute__((noipa)) void mark(long n) { counter = n; }
static void handle(int signal) { mark(signal); }

static void *work(void *n) {
	pthread_setname_np(pthread_self(), "worker");
	mark((long)n);
	return 0;
}

static void *race(void *unused) {
	for (int i = 0; i < 300; i++) mark(counter + 1);
	return unused;
}

int main(int argc, char **argv) {
	pthread_t thread;
	if (!strcmp(argv[1], "crash")) { // after making the file argv[2]
		getrandom(&secret, sizeof secret, 0);
		printf("secret %u\n", secret);
		fflush(stdout);
		close(creat(argv[2], 0600));
		signal(SIGUSR1, handle);
		raise(SIGUSR1);
		pthread_create(&thread, 0, work, (void *)(long)twice(21));
		pthread_join(thread, 0);
		*(volatile int *)0 = edition; // CRASH
	} else if (!strcmp(argv[1], "race")) {
		pthread_create(&thread, 0, race, 0);
		race(0);
		pthread_join(thread, 0);
		printf("counter %ld\n", counter);
		return counter != 600;
	} else if (!strcmp(argv[1], "lines")) { // marks each line of its input
		char line[64];
		for (long n = 1; fgets(line, sizeof line, stdin); n++) {
			mark(n);
			printf("line %ld\n", n);
			fflush(stdout);
		}
	} else if (!strcmp(argv[1], "noise")) { // marks each 64 KiB of input that does not compress
		static char noise[64 << 10];
		for (long n = 1; n <= atol(argv[2]); n++) {
			getrandom(noise, sizeof noise, 0);
			mark(n);
		}
		puts("finished");
	}
	return 3;
}
