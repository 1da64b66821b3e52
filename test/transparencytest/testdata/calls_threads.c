// Threads, and each kind of futex.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <semaphore.h>

enum { WORKERS = 3, TURNS = 20 };
static pthread_mutex_t mutex;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t started;
static int turn, word, other;
static __thread int own;

static void *take_turns(void *index) {
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < TURNS; i++) {
		pthread_mutex_lock(&mutex);
		while (turn % WORKERS != (intptr_t)index)
			pthread_cond_wait(&changed, &mutex);
		own += turn++;
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&mutex);
	}
	return (void *)(intptr_t)own;
}

static void *die_holding(void *unused) {
	pthread_mutex_lock(&mutex);
	sem_post(&started);
	nap(5);
	return unused;
}

static void *await_cancellation(void *ends) {
	pthread_cleanup_push((void (*)(void *))puts, "cleaned up");
	sem_post(&started);
	read(*(int *)ends, &word, 1);
	pthread_cleanup_pop(0);
	return NULL;
}

static pthread_t start(void *(*function)(void *), void *argument) {
	pthread_t thread;
	pthread_create(&thread, NULL, function, argument);
	return thread;
}

static long join(pthread_t thread) {
	void *result;
	pthread_join(thread, &result);
	return (long)result;
}

static void contend(int protocol) {
	pthread_mutexattr_t kind;
	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setprotocol(&kind, protocol);
	pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&mutex, &kind);
	pthread_t threads[WORKERS];
	for (intptr_t i = 0; i < WORKERS; i++)
		threads[i] = start(take_turns, (void *)i);
	for (int i = 0; i < WORKERS; i++)
		SHOW(join(threads[i]));
	pthread_t holder = start(die_holding, NULL);
	RETRY(sem_wait(&started));
	SHOW(pthread_mutex_lock(&mutex));
	pthread_mutex_consistent(&mutex);
	pthread_mutex_unlock(&mutex);
	join(holder);
}

int main(void) {
	pthread_barrier_init(&barrier, NULL, WORKERS);
	sem_init(&started, 0, 0);
	contend(PTHREAD_PRIO_NONE);
	contend(PTHREAD_PRIO_INHERIT);

	int ends[2];
	MUST(pipe(ends));
	pthread_t reader = start(await_cancellation, ends);
	RETRY(sem_wait(&started));
	nap(5);
	pthread_cancel(reader);
	SHOW(join(reader) == (long)PTHREAD_CANCELED);

	SHOW(syscall(SYS_futex, &word, FUTEX_WAIT, 1, NULL));
	SHOW(RETRY(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &(struct timespec){0, 1000})));
	SHOW(syscall(SYS_futex, &word, FUTEX_WAKE_OP, 1, 1, &other, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0)));
	SHOW(other);
	SHOW(syscall(SYS_futex, &word, FUTEX_CMP_REQUEUE, 1, 1, &other, 0));
	SHOW(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0));
	SHOW(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0));
	return 0;
}
