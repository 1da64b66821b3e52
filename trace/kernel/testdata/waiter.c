// One thread waits in read while the other works, long enough for checkpoints, and is stopped often.
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static int ends[2];
volatile long sink;
volatile int started;

static void *wait_for_byte(void *byte) {
	started = 1;
	read(ends[0], byte, 1);
	for (;;) sink++;
}

__attribute__((noipa)) void step(long round) { syscall(SYS_getpriority, -1L, round); }

int main(void) {
	char byte = 0;
	pthread_t thread;
	pipe(ends);
	pthread_create(&thread, NULL, wait_for_byte, &byte);
	while (!started) {}
	usleep(100000);
	for (long round = 1; round <= 3; round++) {
		for (long i = 0; i < 100000000; i++) sink += i;
		step(round);
	}
	write(ends[1], "x", 1);
	while (!*(volatile char *)&byte) {}
	step(4);
	return 0;
}
