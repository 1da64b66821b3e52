// An ignored signal does not cut short a read that waits for a least count of bytes, or for all with room for control messages.
// variants: plain thread
// modes: record trace stub-recording
// i386: yes
#include "harness/harness.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <termios.h>

static char text[32];
static struct iovec parts[] = {{text, 4}, {text + 4, 3}, {text + 7, 24}};
static int ends[2];
static pid_t peer;

// start_writer sends the first piece, a signal, and then the rest unless that is empty.
static void start_writer(const char *first, const char *rest) {
	memset(text, 0, sizeof text);
	if ((peer = MUST(fork())) != 0)
		return;
	await_sleep(getppid());
	MUST(write(ends[1], first, strlen(first)));
	nap(2);
	MUST(kill(getppid(), SIGWINCH));
	nap(20);
	MUST(write(ends[1], rest, strlen(rest)));
	_exit(0);
}

static void finish(const char *name, long result) {
	reap(peer);
	printf("%s = %ld, %s\n", name, result, text);
	close(ends[0]);
	close(ends[1]);
}

static void wait_for_ten(void) { MUST(setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &(int){10}, sizeof(int))); }

static void open_sockets(void) { MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends)); }

static void open_tcp(void) {
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	int listener = MUST(socket(AF_INET, SOCK_STREAM, 0));
	MUST(bind(listener, (void *)&address, sizeof address));
	MUST(listen(listener, 1));
	MUST(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
	ends[1] = MUST(socket(AF_INET, SOCK_STREAM, 0));
	MUST(connect(ends[1], (void *)&address, sizeof address));
	MUST(setsockopt(ends[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
	ends[0] = MUST(accept(listener, NULL, NULL));
	close(listener);
}

static void open_terminal(int tenths) {
	ends[1] = MUST(posix_openpt(O_RDWR | O_NOCTTY));
	MUST(unlockpt(ends[1]));
	ends[0] = MUST(open(ptsname(ends[1]), O_RDWR | O_NOCTTY));
	struct termios raw = {0};
	cfmakeraw(&raw);
	raw.c_cc[VMIN] = 10;
	raw.c_cc[VTIME] = tenths;
	MUST(tcsetattr(ends[0], TCSANOW, &raw));
}

int main(void) {
	open_sockets(), wait_for_ten(), start_writer("abcd", "efghijkl"), finish("read", read(ends[0], text, 31));
	open_sockets(), wait_for_ten(), start_writer("abcd", "efghijkl"), finish("readv", readv(ends[0], parts, 3));
	open_tcp(), wait_for_ten(), start_writer("abcd", "efghij"), finish("recv from TCP", recv(ends[0], text, 31, 0));
	open_terminal(0), start_writer("abcd", "efghijkl"), finish("read with VMIN", read(ends[0], text, 31));
	open_terminal(250), start_writer("abcd", "efghijkl"), finish("read within VTIME", read(ends[0], text, 31));
	open_terminal(1), start_writer("abcd", ""), finish("read beyond VTIME", read(ends[0], text, 31));

	char control[64];
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2, .msg_control = control, .msg_controllen = sizeof control};
	open_sockets(), start_writer("ab", "cdefghijkl"), finish("recvmsg", recvmsg(ends[0], &message, MSG_WAITALL));
	SHOW(message.msg_controllen);
	SHOW(message.msg_flags);
}
