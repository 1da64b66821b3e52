// Unix sockets: addresses, descriptors, credentials and truncation.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <sys/socket.h>
#include <sys/un.h>

static void connection(void) {
	struct sockaddr_un address = {AF_UNIX, "socket"}, name;
	int server = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
	SHOW(bind(server, (void *)&address, sizeof address));
	SHOW(listen(server, 1));
	pid_t child = MUST(fork());
	if (child == 0) {
		nap(10);
		int client = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
		MUST(connect(client, (void *)&address, sizeof address));
		nap(10);
		_exit(send(client, "hello", 5, 0));
	}
	socklen_t length = sizeof name;
	int peer = SHOW(accept4(server, (void *)&name, &length, SOCK_CLOEXEC));
	SHOW(length);
	memset(&name, '.', sizeof name);
	length = 4;
	SHOW(getsockname(peer, (void *)&name, &length));
	printf("%u %.8s\n", length, name.sun_path);
	struct ucred credentials;
	length = sizeof credentials;
	SHOW(getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &credentials, &length));
	SHOW(credentials.pid == child);
	char text[8] = "";
	SHOW(recv(peer, text, 2, MSG_PEEK));
	SHOW(recv(peer, text + 2, 5, 0));
	puts(text);
	reap(child);
	SHOW(send(peer, text, 1, MSG_NOSIGNAL));
}

static void descriptors(int ends[2], size_t room) {
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(4 * sizeof(int))] = "";
	char text[4] = "abc";
	struct msghdr message = {.msg_iov = &(struct iovec){text, 3}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);
	*header = (struct cmsghdr){CMSG_LEN(4 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(header), (int[]){1, 1, 1, 1}, 4 * sizeof(int));
	SHOW(sendmsg(ends[0], &message, 0));
	memset(control, 0x55, sizeof control);
	message.msg_iov->iov_len = 2;
	message.msg_controllen = room;
	SHOW(recvmsg(ends[1], &message, MSG_TRUNC));
	printf("flags %x, %zu of control\n", message.msg_flags, (size_t)message.msg_controllen);
	show_bytes("control", control, sizeof control);
}

static void batches(int ends[2]) {
	char texts[3][8] = {"one", "three", ""};
	struct iovec parts[] = {{texts[0], 3}, {texts[1], 5}, {texts[2], 7}};
	struct mmsghdr messages[3] = {{{.msg_iov = parts, .msg_iovlen = 1}}, {{.msg_iov = parts + 1, .msg_iovlen = 1}}, {{.msg_iov = parts + 2, .msg_iovlen = 1}, 77}};
	SHOW(sendmmsg(ends[0], messages, 2, 0));
	SHOW(messages[1].msg_len);
	memset(texts, 0, sizeof texts);
	parts[1].iov_len = 4;
	SHOW(recvmmsg(ends[1], messages, 3, MSG_WAITFORONE, NULL));
	for (int i = 0; i < 3; i++)
		printf("%s %u %x\n", texts[i], messages[i].msg_len, messages[i].msg_hdr.msg_flags);
	SHOW(send(ends[0], "a long datagram", 15, 0));
	SHOW(recv(ends[1], texts, 2, MSG_TRUNC));
	show_bytes("texts", texts, sizeof texts);
}

int main(void) {
	int ends[2];
	connection();
	MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	descriptors(ends, CMSG_SPACE(4 * sizeof(int)));
	descriptors(ends, CMSG_LEN(sizeof(int)));
	descriptors(ends, 0);
	batches(ends);
	return 0;
}
