// An ignored signal does not cut short a call that has moved a part of its data. A handled one does.
// variants: plain thread
// modes: record trace stub-recording
// i386: yes
#include "harness/harness.h"
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <termios.h>

enum { SIZE = 400000, PIECE = 100000 };
static unsigned char data[SIZE];
static struct iovec parts[] = {{data, 10}, {data + 10, 0}, {data + 10, SIZE - 1010}, {data + SIZE - 1000, 1000}};
static struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
static int ends[2];
static pid_t peer;

static void disturb(int signal) {
	await_sleep(getppid());
	MUST(kill(getppid(), signal));
	nap(2);
}

static void start_reader(void) {
	if ((peer = MUST(fork())) != 0)
		return;
	close(ends[1]);
	memset(data, 0, SIZE);
	size_t got = 0;
	disturb(SIGWINCH);
	for (long n = 1; got < SIZE && n > 0; got += n) {
		if (got > 0 && got < 2 * PIECE && n == PIECE)
			disturb(SIGCHLD);
		n = MUST(read(ends[0], data + got, SIZE - got < PIECE ? SIZE - got : PIECE));
	}
	show_bytes("read", data, got);
	_exit(0);
}

static void start_writer(int signal) {
	if ((peer = MUST(fork())) != 0) {
		memset(data, 0, SIZE);
		return;
	}
	for (int sent = 0; sent < SIZE; sent += PIECE) {
		MUST(write(ends[1], data + sent, PIECE));
		disturb(signal);
	}
	_exit(0);
}

static void finish(const char *name, long result) {
	close(ends[1]);
	reap(peer);
	close(ends[0]);
	printf("%s = %ld, ", name, result);
	show_bytes("data", data, SIZE);
}

static void open_sockets(void) { MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends)); }

static void handle(int signal) { (void)signal; }

int main(void) {
	for (int i = 0; i < SIZE; i++)
		data[i] = i % 251;
	MUST(pipe(ends)), start_reader(), finish("write", write(ends[1], data, SIZE));
	MUST(pipe(ends)), start_reader(), finish("writev", writev(ends[1], parts, 4));
	open_sockets(), start_reader(), finish("send", send(ends[1], data, SIZE, 0));
	open_sockets(), start_reader(), finish("sendmsg", sendmsg(ends[1], &message, 0));
	open_sockets(), start_writer(SIGWINCH), finish("recv", recv(ends[0], data, SIZE, MSG_WAITALL));
	open_sockets(), start_writer(SIGWINCH), finish("recvmsg", recvmsg(ends[0], &message, MSG_WAITALL));

	int file = MUST(memfd_create("data", 0));
	MUST(write(file, data, SIZE));
	off_t offset = 0;
	open_sockets(), start_reader(), finish("sendfile", sendfile(ends[1], file, &offset, 2 * SIZE));
	SHOW(offset);

	ends[0] = MUST(posix_openpt(O_RDWR | O_NOCTTY));
	MUST(unlockpt(ends[0]));
	ends[1] = MUST(open(ptsname(ends[0]), O_RDWR | O_NOCTTY));
	struct termios raw = {0};
	cfmakeraw(&raw);
	MUST(tcsetattr(ends[1], TCSANOW, &raw));
	start_reader();
	long written = write(ends[1], data, SIZE);
	// Once this side has closed, a read of the other can fail with data still on the way.
	int kept = written == SIZE ? MUST(dup(ends[1])) : -1;
	finish("write to a terminal", written);
	close(kept);

	// A peer that leaves ends the call with the part that was sent, and with no SIGPIPE.
	open_sockets();
	if ((peer = MUST(fork())) == 0)
		MUST(recv(ends[0], data, 1, MSG_PEEK)), disturb(SIGWINCH), _exit(0);
	close(ends[0]);
	ends[0] = -1;
	finish("write to one that leaves > 0", write(ends[1], data, SIZE) > 0);

	MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART}, NULL));
	MUST(pipe(ends));
	if ((peer = MUST(fork())) == 0)
		MUST(read(ends[0], data, 1)), disturb(SIGWINCH), disturb(SIGUSR1), _exit(0);
	finish("write until a handler runs", write(ends[1], data, SIZE));

	// These never sleep, but look for signals.
	timer_t timer;
	MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGWINCH}, &timer));
	int random = MUST(open("/dev/urandom", O_RDONLY));
	for (int i = 0; i < 4; i++) {
		MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 300000}, NULL));
		SHOW(i % 2 ? read(random, data, SIZE) : syscall(SYS_getrandom, data, SIZE, 0));
	}
	return 0;
}
