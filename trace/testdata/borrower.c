// Writes a table that is too large for the debug registers around a vfork, while a thread writes beside it.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

volatile long table[5], beside, done;

static void *scribble(void *unused) {
	while (!done) {
		beside++;
		usleep(100);
	}
	return unused;
}

int main(void) {
	pthread_t thread;
	int status;
	pthread_create(&thread, NULL, scribble, NULL);
	while (beside < 3) usleep(100);
	table[0] = 1;
	if (vfork() == 0) {
		table[1] = 2;
		usleep(20000);
		_exit(0);
	}
	wait(&status);
	table[2] = 3;
	done = 1;
	pthread_join(thread, NULL);
	return status != 0;
}
