// Its first thread ends. The second waits for that, and calls two functions.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

const volatile int constant = 1;
int survivor_id;

__attribute__((noipa)) void early(void) {}
__attribute__((noipa)) void late(void) {}

static void *survive(void *leader) {
	pthread_join(*(pthread_t *)leader, 0);
	survivor_id = gettid();
	early();
	late();
	exit(constant);
}

int main(void) {
	static pthread_t leader, survivor;
	leader = pthread_self();
	pthread_create(&survivor, 0, survive, &leader);
	pthread_exit(0);
}
