// With a second thread the recorder moves the buffers of a call that may block. That changes nothing.
// variants: plain
// modes: record stub-recording
#include "harness/harness.h"
#include <poll.h>
#include <sys/select.h>
#include <sys/uio.h>

enum { PAGE = 4096 };
static int ends[2], orders[2];
static struct pollfd polled[2];

// For each order it waits for the main thread to block, changes what that polls, and wakes it.
static void *serve(void *unused) {
	for (char order; read(orders[0], &order, 1) == 1;) {
		nap(2);
		await_sleep(getpid());
		polled[1].events++;
		MUST(write(ends[1], "0123456789", 10));
	}
	return unused;
}

static void order(void) { MUST(write(orders[1], "", 1)); }

// It shows what a call has left in the pipe.
static void drain(void) {
	char rest[16];
	MUST(write(ends[1], "", 1));
	SHOW(read(ends[0], rest, sizeof rest));
}

int main(void) {
	MUST(pipe(ends));
	MUST(pipe(orders));
	pthread_t thread;
	pthread_create(&thread, NULL, serve, NULL);
	polled[0] = (struct pollfd){ends[0], POLLIN, 0};
	polled[1].fd = -1;
	for (int i = 0; i < 3; i++) {
		order();
		nap(1);
		SHOW(poll(polled, 2, -1));
		SHOW(polled[0].revents + 100 * polled[1].events);
		drain();
	}

	char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = pages + PAGE;
	MUST(mprotect(end, PAGE, PROT_NONE));
	fd_set *set = (fd_set *)end - 1;
	FD_SET(ends[0], set);
	order(), SHOW(select(1 << 20, set, NULL, NULL, NULL)), drain();
	order(), SHOW(select(ends[0] + 1, set, NULL, set, NULL)), SHOW(FD_ISSET(ends[0], set)), drain();
	order(), SHOW(readv(ends[0], (struct iovec[]){{pages, 6}, {pages + 2, 4}}, 2)), puts(pages);
	order(), SHOW(read(ends[0], end - 10, 1 << 20)), drain();
	order(), SHOW(read(ends[0], end - 4, 100)), drain();
	show_bytes("page", pages, PAGE);

	for (int i = 0; i < 2; i++) {
		MUST(write(ends[1], "kept", 4));
		SHOW(read(ends[0], end, 4));
		SHOW(readv(ends[0], (struct iovec *)end, 1));
		SHOW(read(ends[0], pages, 2));
		drain();
	}
	int key = pkey_alloc(0, PKEY_DISABLE_WRITE);
	if (key >= 0) {
		MUST(pkey_mprotect(pages, PAGE, PROT_READ | PROT_WRITE, key));
		MUST(write(ends[1], "kept", 4));
		SHOW(read(ends[0], pages, 4));
		MUST(pkey_set(key, 0));
		SHOW(read(ends[0], pages, 2));
		MUST(pkey_set(key, PKEY_DISABLE_ACCESS));
		SHOW(read(ends[0], pages, 2));
		drain();
	}
	return 0;
}
