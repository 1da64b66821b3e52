// Exits with the number of signals that it has handled. A second one would kill it.
#include <pthread.h>
#include <signal.h>

volatile int handled;

void done(void) {}
void *work(void *arg) { return arg; }
static void handler(int number) { handled++; }

int main(void) {
	pthread_t thread;
	pthread_create(&thread, 0, work, 0);
	pthread_join(thread, 0);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESETHAND}, 0);
	raise(SIGUSR1);
	done();
	return handled;
}
