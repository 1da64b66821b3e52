// Three workers get a request each, one of them in two pieces. The parent is then interrupted, and killed.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void handle(int signal) {}

int main(void) {
	static char request[5000];
	for (int i = 0; i < 3; i++) {
		int ends[2];
		pipe(ends);
		memset(request, '.', sizeof request);
		strcpy(request + 4090, i == 1 ? "GET /needle" : "GET /hay");
		writev(ends[1], (struct iovec[]){{request, 100}, {request + 100, 4900}}, 2);
		if (!fork()) {
			read(ends[0], request, 4096);
			read(ends[0], request, 4096);
			printf("worker %d is %d\n", i, getpid());
			exit(0);
		}
		wait(0);
	}
	signal(SIGALRM, handle);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 200000}, {0, 200000}}, 0);
	pause();
	alarm(0);
	fputs("no newline \377", stderr);
	raise(SIGTERM);
}
