// Either of two threads can take the ignored signal that has woken the other. Writes are whole all the same.
// variants: ignored
// modes: record trace
#include "harness/harness.h"

static char data[200000];

static volatile int started;

static void *idle(void *unused) {
	started = 1;
	for (;;)
		pause();
	return unused;
}

int main(void) {
	int ends[2];
	MUST(pipe(ends));
	pid_t child = MUST(fork());
	if (child == 0) {
		close(ends[1]);
		while (MUST(read(ends[0], data, sizeof data)) > 0)
			nap(1);
		_exit(0);
	}
	pthread_t thread;
	pthread_create(&thread, NULL, idle, NULL);
	// pthread_create blocks every signal for a moment. One that is queued then can cut a write short natively too.
	while (!started)
		nap(1);
	nap(20);
	long written = 0;
	for (int i = 0; i < 40; i++)
		written += MUST(write(ends[1], data, sizeof data));
	close(ends[1]);
	reap(child);
	SHOW(written);
	return 0;
}
