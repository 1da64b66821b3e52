// A stack through a resized frame, libc, and both kinds of signal frame; then one in a thread.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

volatile int sink;

KEEP void leaf(int n) { sink = n; }

KEEP void on_second(int signal, siginfo_t *info, void *context) {
	leaf(signal);
	sink = getppid();
}

KEEP void on_first(int signal) { sink = raise(SIGUSR2); }

KEEP int compare(const void *a, const void *b) { return raise(SIGUSR1) + *(int *)a - *(int *)b; }

KEEP void sort(int count) {
	int numbers[count];
	for (int i = 0; i < count; i++) numbers[i] = -i;
	qsort(numbers, count, sizeof(int), compare);
	sink = numbers[0];
}

KEEP void *worker(void *unused) {
	sink = getppid();
	return NULL;
}

int main(void) {
	signal(SIGUSR1, on_first);
	sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = on_second, .sa_flags = SA_SIGINFO}, NULL);
	sort(2);
	pthread_t thread;
	pthread_create(&thread, NULL, worker, NULL);
	pthread_join(thread, NULL);
	exit(0);
}
