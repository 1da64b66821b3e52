// Its first thread ends. The second waits for that, and calls two functions.
#include <pthread.h>
#include <stdlib.h>

const volatile int constant = 1;

__attribute__((noipa)) void early(void) {}
__attribute__((noipa)) void late(void) {}

static void *survive(void *leader) {
	pthread_join(*(pthread_t *)leader, 0);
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
