// -O2: a length in network order goes by writev over TCP and comes by recvmsg.
#include <arpa/inet.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static char body[64], kept[64];

__attribute__((noipa)) static unsigned length_of(const char *text) {
	return strlen(text) - 1; // BUG
}

int main(void) {
	struct sockaddr_in at = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof at;
	int server = socket(AF_INET, SOCK_STREAM, 0);
	bind(server, (void *)&at, size), listen(server, 1), getsockname(server, (void *)&at, &size);
	unsigned length;
	struct iovec parts[] = {{body, 10}, {&length, sizeof length}};
	if (fork() == 0) { // way
		int fd = socket(AF_INET, SOCK_STREAM, 0);
		connect(fd, (void *)&at, size);
		length = htonl(length_of(body)); // way
		writev(fd, parts, 2); // way
		_exit(0);
	}
	recvmsg(accept(server, 0, 0), &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_WAITALL); // way
	((volatile char *)kept)[ntohl(length)] = 0; // way
}
