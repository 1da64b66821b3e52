// Backstep comes and goes, twice, in the midst of one writev, and then during a recv and a wait with a timeout.
// variants: plain thread
// modes: attach-record attach-trace attach-stub
// i386: yes
#include "harness/harness.h"
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 300000 };
static unsigned char data[SIZE];

// Unlike libc, this relies on every register that the kernel keeps.
static long checked_writev(long fd, struct iovec *parts, long count) {
	long result, after[] = {fd, (long)parts, count};
#ifdef __x86_64__
	__asm__ volatile("syscall" : "=a"(result), "+D"(after[0]), "+S"(after[1]), "+d"(after[2]) : "0"(SYS_writev) : "rcx", "r11", "memory");
#else
	__asm__ volatile("int $0x80" : "=a"(result), "+b"(after[0]), "+c"(after[1]), "+d"(after[2]) : "0"(SYS_writev) : "memory");
#endif
	return after[0] == fd && after[1] == (long)parts && after[2] == count ? result : -2;
}

static void serve(int pipe, int socket) {
	memset(data, 0, SIZE);
	long got = MUST(read(pipe, data, 1));
	for (int visit = 0; visit < 2; visit++) {
		attach_now();
		got += MUST(read(pipe, data + got, 20000));
		detach_now();
	}
	while (got < SIZE)
		got += MUST(read(pipe, data + got, SIZE - got));
	show_bytes("read", data, got);
	MUST(write(socket, "ab", 2));
	MUST(read(pipe, data, 1));
	attach_now();
	MUST(write(socket, "cd", 2));
	detach_now();
	MUST(write(socket, "ef", 2));
	MUST(read(pipe, data, 1));
	attach_now();
	detach_now();
	MUST(write(socket, "g", 1));
	_exit(0);
}

int main(void) {
	for (int i = 0; i < SIZE; i++)
		data[i] = i % 251;
	int ends[2], sockets[2];
	MUST(pipe(ends));
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	pid_t child = MUST(fork());
	if (child == 0)
		close(ends[1]), serve(ends[0], sockets[1]);
	struct iovec parts[] = {{data, SIZE - 1000}, {data + SIZE - 1000, 1000}};
	long written = checked_writev(ends[1], parts, 2);

	char text[7] = "";
	MUST(write(ends[1], "", 1));
	long received = recv(sockets[0], text, 6, MSG_WAITALL);

	struct epoll_event event = {.events = EPOLLIN};
	int poller = MUST(epoll_create1(0));
	MUST(epoll_ctl(poller, EPOLL_CTL_ADD, sockets[0], &event));
	MUST(write(ends[1], "", 1));
	long ready = epoll_wait(poller, &event, 1, 600000);
	reap(child);
	printf("%ld written, %ld received (%s), %ld ready\n", written, received, text, ready);
	return 0;
}
