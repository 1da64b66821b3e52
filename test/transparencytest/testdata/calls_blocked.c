// Backstep attaches during one call that waits, and detaches during the next.
// variants: plain
// modes: attach-record attach-trace attach-stub attach-stub-recording
#include "harness/harness.h"
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/socket.h>

static int ends[2], word, visits;
static pthread_t first;

static void *visit(void *wake) {
	if (visits++ % 2 == 0)
		attach_now();
	else
		detach_now();
	await_sleep(getpid());
	((void (*)(void))wake)();
	return NULL;
}

#define DURING(call, wake) \
	do { \
		pthread_t thread; \
		pthread_create(&thread, NULL, visit, wake); \
		SHOW(call); \
		pthread_join(thread, NULL); \
		recv(ends[0], &byte, 1, MSG_DONTWAIT); \
	} while (0)

static void send_byte(void) { MUST(write(ends[1], "x", 1)); }
static void send_signal(void) { pthread_kill(first, SIGUSR1); }
static void interrupt(void) { pthread_kill(first, SIGUSR2); }
static void unlock(void) { close(100); }
static void do_nothing(int signal) {}

static void wake_futex(void) {
	while (syscall(SYS_futex, &word, FUTEX_WAKE, 1) == 0)
		nap(1);
}

int main(void) {
	first = pthread_self();
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	MUST(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000}, sizeof(struct timeval)));
	struct epoll_event event = {EPOLLIN};
	int epoll = MUST(epoll_create1(0));
	MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event));
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	signal(SIGUSR2, do_nothing);
	int file = MUST(creat("lock", 0600));
	MUST(flock(dup2(file, 100), LOCK_EX));
	close(file);
	file = MUST(open("lock", O_RDONLY));
	struct timespec left = {1000};
	char byte;

	DURING(poll(&(struct pollfd){ends[0], POLLIN}, 1, 1000000), send_byte);
	DURING(epoll_wait(epoll, &event, 1, 1000000), send_byte);
	DURING(sigtimedwait(&set, NULL, &left), send_signal);
	DURING(recv(ends[0], &byte, 1, 0), send_byte);
	DURING(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &left), wake_futex);
	DURING(flock(file, LOCK_EX), unlock);
	DURING(nanosleep(&left, &left), interrupt);
	SHOW(left.tv_sec > 500);
	DURING(sigsuspend(&set), interrupt);
	return 0;
}
