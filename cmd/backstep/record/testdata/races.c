// Each race has a window with no branch in it, or needs a thread to be overtaken. It exits with 3 when it is lost.
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 20000 };
static volatile int total, done;
static volatile int *volatile shared = &total;

static void *add(void *unused) {
	for (int i = 0; i < ROUNDS; i++)
		total = total + 1;
	return unused;
}

static void *check_and_use(void *unused) {
	for (int i = 0; i < ROUNDS; i++)
		if (shared && !shared)
			_exit(3);
	return unused;
}

static void *finish_soon(void *unused) {
	usleep(100);
	done = 1;
	return unused;
}

int main(int argc, char **argv) {
	pthread_t thread;
	if (argc < 2)
		return 1;
	if (!strcmp(argv[1], "update")) {
		pthread_create(&thread, NULL, add, NULL);
		add(NULL);
		pthread_join(thread, NULL);
		return total == 2 * ROUNDS ? 0 : 3;
	}
	if (!strcmp(argv[1], "check")) {
		pthread_create(&thread, NULL, check_and_use, NULL);
		for (int i = 0; i < ROUNDS; i++)
			shared = i % 2 ? &total : NULL;
		return pthread_join(thread, NULL);
	}
	pthread_create(&thread, NULL, finish_soon, NULL);
	usleep(10000);
	return done ? 0 : 3;
}
