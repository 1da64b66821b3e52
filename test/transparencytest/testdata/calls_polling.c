// select, poll and epoll, with their timeouts and signal masks.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

static int ends[2], epoll;
static volatile sig_atomic_t caught;

static void catch(int signal) { caught += signal == SIGUSR1; }

static void ready(void) {
	fd_set readable, writable;
	FD_ZERO(&readable);
	FD_SET(ends[0], &readable);
	FD_ZERO(&writable);
	FD_SET(ends[1], &writable);
	FD_SET(900, &writable); // beyond the count, so it stays
	SHOW(RETRY(select(ends[1] + 1, &readable, &writable, NULL, NULL)));
	show_bytes("readable", &readable, sizeof readable);
	show_bytes("writable", &writable, sizeof writable);
	struct pollfd polled[] = {{ends[0], POLLIN, -1}, {-1, POLLIN, -1}, {99, POLLIN, -1}};
	SHOW(RETRY(poll(polled, 3, -1)));
	show_bytes("polled", polled, sizeof polled);
	struct epoll_event events[2];
	memset(events, 0x55, sizeof events);
	SHOW(epoll_wait(epoll, events, 2, 0));
	show_bytes("events", events, sizeof events);
}

// Each call takes a signal that is blocked but while it waits.
static void masks(void) {
	sigset_t blocked, waiting;
	struct epoll_event event;
	sigfillset(&blocked);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	waiting = blocked;
	sigdelset(&waiting, SIGUSR1);
	signal(SIGUSR1, catch);
	raise(SIGUSR1);
	SHOW(ppoll(NULL, 0, NULL, &waiting));
	raise(SIGUSR1);
	SHOW(pselect(0, NULL, NULL, NULL, NULL, &waiting));
	raise(SIGUSR1);
	SHOW(epoll_pwait(epoll, &event, 1, -1, &waiting));
	raise(SIGUSR1);
	SHOW(sigsuspend(&waiting));
	raise(SIGUSR1);
	SHOW(ppoll(&(struct pollfd){ends[1], POLLOUT}, 1, NULL, &waiting));
	SHOW(caught);
	sigprocmask(SIG_SETMASK, NULL, &blocked);
	SHOW(sigismember(&blocked, SIGUSR1));
}

int main(void) {
	MUST(pipe(ends));
	epoll = SHOW(epoll_create1(0));
	SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 0x1122334455}}));
	ready();
	struct timeval timeout = {0, 10000};
	SHOW(RETRY(select(0, NULL, NULL, NULL, &timeout)));
	SHOW(timeout.tv_usec);
	MUST(write(ends[1], "x", 1));
	ready();
	masks();
	return 0;
}
