// -O2 -pthread: a producer puts a bad pointer in a ring.
#include <pthread.h>
#include <semaphore.h>

struct task { long id, *result; };
static struct task ring[4];
static sem_t filled, empty;
static long result;

__attribute__((noipa)) static void spoil(struct task *task) {
	task->result = (long *)0x10; // BUG
}

static void *produce(void *unused) {
	for (long id = 0; id < 50; id++) {
		struct task task = {id, &result};
		if (id == 37)
			spoil(&task);
		sem_wait(&empty);
		ring[id % 4] = task; // way
		sem_post(&filled);
	}
	return unused;
}

int main(void) {
	pthread_t producer;
	sem_init(&filled, 0, 0);
	sem_init(&empty, 0, 4);
	pthread_create(&producer, 0, produce, 0);
	for (long id = 0; id < 50; id++) {
		sem_wait(&filled);
		*ring[id % 4].result = id; // way
		sem_post(&empty);
	}
	return 0;
}
