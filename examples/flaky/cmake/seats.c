// A test that fails now and then: two threads can both see the last seat, and both sell it.
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_int seats = 1000;

static void *sell(void *unused) {
	while (seats > 0)
		seats--;
	return unused;
}

int main(void) {
	pthread_t first, second;
	pthread_create(&first, NULL, sell, NULL);
	pthread_create(&second, NULL, sell, NULL);
	pthread_join(first, NULL);
	pthread_join(second, NULL);
	assert(seats == 0);
	return 0;
}
