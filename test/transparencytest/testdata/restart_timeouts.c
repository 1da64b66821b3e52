// While ignored signals keep coming, a call with a timeout neither fails with EINTR, nor ends early, nor waits for ever.
// variants: ignored
// modes: record trace
// i386: yes
#include "harness/harness.h"
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { MILLISECONDS = 30, TICK = 10 };

static long long now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000LL + time.tv_nsec / 1000000;
}

#define WAIT(call) \
	do { \
		long long began = now(); \
		SHOW(call); \
		SHOW(now() - began >= MILLISECONDS - TICK); \
	} while (0)

static int limited(int socket) {
	struct timeval limit = {.tv_usec = MILLISECONDS * 1000};
	MUST(setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
	MUST(setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit));
	return socket;
}

int main(void) {
	static char data[1 << 20];
	struct timespec limit = {.tv_nsec = MILLISECONDS * 1000000};
	int ends[2];
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	WAIT(read(limited(ends[0]), data, 1));
	MUST(write(ends[1], "ab", 2));
	WAIT(recv(ends[0], data, 4, MSG_WAITALL));
	WAIT(write(ends[0], data, sizeof data) > 0);
	WAIT(send(ends[0], data, sizeof data, 0));

	struct sockaddr_un address = {AF_UNIX, "socket"};
	int listener = limited(MUST(socket(AF_UNIX, SOCK_STREAM, 0)));
	MUST(bind(listener, (void *)&address, sizeof address));
	MUST(listen(listener, 0));
	WAIT(accept(listener, NULL, NULL));
	MUST(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address));
	WAIT(connect(limited(socket(AF_UNIX, SOCK_STREAM, 0)), (void *)&address, sizeof address));
	MUST(unlink(address.sun_path));

	struct epoll_event event;
	WAIT(epoll_wait(epoll_create1(0), &event, 1, MILLISECONDS));
	sigset_t none;
	sigemptyset(&none);
	WAIT(sigtimedwait(&none, NULL, &limit));
	int semaphore = MUST(semget(IPC_PRIVATE, 1, 0600));
	WAIT(semtimedop(semaphore, &(struct sembuf){.sem_op = -1}, 1, &limit));
	MUST(semctl(semaphore, 0, IPC_RMID));
	return 0;
}
