// Sends notes, each of which says who sent it from where, in the way that the argument names.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

struct note { char magic[4]; int tid; void *self; };
static int ends[2];
static char in[1 << 17];

static struct note *notes(int count) {
	struct note *all = malloc(count * sizeof *all);
	for (int i = 0; i < count; i++) all[i] = (struct note){"NOTE", gettid(), &all[i]};
	return all;
}

static void *few(void *unused) {
	for (int count = 1; count < 4; count++) write(ends[1], notes(count), count * sizeof(struct note));
	return unused;
}

static void drain(int fd, int size) { while (read(fd, in, size) > 0) {} }

static void vectors(void) {
	struct iovec out[] = {{notes(1), 16}, {0, 0}, {notes(30), 480}};
	writev(ends[1], out, 3);
	sendmsg(ends[1], &(struct msghdr){.msg_iov = out, .msg_iovlen = 3}, 0);
	struct iovec into[] = {{in + 1024, 32}, {in, 464}};
	recv(ends[0], in, 16, MSG_PEEK);
	readv(ends[0], into, 2);
	struct sockaddr_un from;
	recvmsg(ends[0], &(struct msghdr){&from, sizeof from, into, 2}, 0);
}

static void connected(struct sockaddr *address, socklen_t size, int late) {
	int server = socket(address->sa_family, SOCK_STREAM, 0);
	bind(server, address, size);
	getsockname(server, address, &size);
	listen(server, 2);
	for (int i = 0; i < 2; i++) {
		if (!fork()) {
			ends[1] = socket(address->sa_family, SOCK_STREAM, 0);
			connect(ends[1], address, size);
			few(0);
			if (!late) read(ends[1], in, 16);
			_exit(0);
		}
		if (late) wait(0);
	}
	for (int i = 0; i < 2; i++) {
		int client = accept(server, 0, 0);
		recv(client, in, 96, MSG_WAITALL);
		send(client, notes(1), 16, MSG_NOSIGNAL);
	}
}

int main(int argc, char **argv) {
	const char *way = argv[1];
	struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_un local = {AF_UNIX, "socket"};
	chdir(argv[2]);
	if (!strcmp(way, "writers")) {
		pipe(ends);
		for (int i = 0; i < 3; i++)
			if (!fork()) _exit(!!few(0));
		close(ends[1]);
		drain(ends[0], 48);
	} else if (!strcmp(way, "readers")) {
		pipe(ends);
		for (int i = 0; i < 2; i++)
			if (!fork()) {
				close(ends[1]);
				drain(ends[0], 16);
				_exit(0);
			}
		pthread_t other;
		pthread_create(&other, 0, few, 0);
		few(0);
		pthread_join(other, 0);
		close(ends[1]);
	} else if (!strcmp(way, "large")) {
		pipe(ends);
		if (!fork()) _exit(write(ends[1], notes(20000), 320000) < 0);
		close(ends[1]);
		drain(dup2(ends[0], 77), sizeof in);
	} else if (!strcmp(way, "vectors") || !strcmp(way, "packets")) {
		socketpair(AF_UNIX, *way == 'v' ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends);
		vectors();
	} else if (!strcmp(way, "tcp")) {
		connected((void *)&loopback, sizeof loopback, 0);
	} else if (!strcmp(way, "unix") || !strcmp(way, "closed")) {
		connected((void *)&local, sizeof local, *way == 'c');
	} else if (!strcmp(way, "udp")) {
		socklen_t size = sizeof loopback;
		int server = socket(AF_INET, SOCK_DGRAM, 0);
		bind(server, (void *)&loopback, size);
		getsockname(server, (void *)&loopback, &size);
		sendto(socket(AF_INET, SOCK_DGRAM, 0), notes(2), 32, 0, (void *)&loopback, size);
		read(server, in, sizeof in);
	} else if (!strcmp(way, "fifo")) {
		mkfifo("fifo", 0600);
		if (!fork()) {
			ends[1] = open("fifo", O_WRONLY);
			_exit(!!few(0));
		}
		drain(open("fifo", O_RDONLY), 32);
	} else if (!strcmp(way, "file")) {
		ends[1] = creat("file", 0600);
		few(0);
		drain(open("file", O_RDONLY), 32);
	} else if (!strcmp(way, "forged")) { // by a child that is not recorded
		struct note *first = notes(1);
		pipe(ends);
		if (!fork()) _exit(write(ends[1], first, 16) < 0);
		wait(0);
		write(ends[1], first, 16);
		read(ends[0], in, 16);
	}
	while (wait(0) > 0) {}
}
