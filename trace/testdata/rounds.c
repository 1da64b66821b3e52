// Rounds of breakpoint, system call, breakpoint, on threads that keep changing CPU.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static long rounds;
static cpu_set_t allowed;
volatile long sink;

KEEP void before(long round) { sink = round; }
KEEP void after(long round) { sink = -round; }

static void *work(void *unused) {
	int cpu = 0;
	for (long round = 0; round < rounds; round++) {
		before(round);
		if (round % 8 == 0) {
			do cpu = (cpu + 1) % CPU_SETSIZE;
			while (!CPU_ISSET(cpu, &allowed));
			cpu_set_t one = {0};
			CPU_SET(cpu, &one);
			sched_setaffinity(0, sizeof one, &one);
		}
		syscall(SYS_getpriority, -1L, round);
		after(round);
	}
	return unused;
}

int main(int argc, char **argv) {
	pthread_t threads[4];
	rounds = atol(argv[1]) / 4;
	sched_getaffinity(0, sizeof allowed, &allowed);
	for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
