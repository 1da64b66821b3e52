// Makes calls whose arguments and notes a test looks for, in the directory argv[1].
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

static void handle(int signal) { _exit(40); }

static void connect_to_self(int family, void *address, socklen_t size) {
	int server = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
	bind(server, address, size);
	listen(server, 1);
	getsockname(server, address, &size);
	connect(client, address, size);
	accept(server, 0, 0);
}

static void pass_descriptor(int fd) {
	int pair[2];
	char byte, control[CMSG_SPACE(sizeof fd)];
	struct msghdr message = {.msg_iov = &(struct iovec){"m", 1}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
	*CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	sendmsg(pair[0], &message, 0);
	message.msg_iov->iov_base = &byte;
	recvmsg(pair[1], &message, 0);
}

int main(int argc, char **argv) {
	char text[300], *unreadable = (char *)8;
	int ends[2];
	chdir(argv[1]);
	signal(SIGSEGV, handle);
	dup2(open("/dev/null", O_WRONLY), 50);
	syscall(SYS_getppid); // the test looks from here on

	syscall(SYS_pwrite64, 50, "a line\n", 7, 0x123456789a);
	memset(text, 'x', sizeof text);
	write(50, text, sizeof text);
	writev(50, (struct iovec[]){{"two ", 4}, {0, 0}, {"pieces", 6}}, 3);
	write(-1, "unsent", 6);
	syscall(SYS_rename, "no such", "file");
	syscall(SYS_symlink, "target", "link");
	strcpy(text, "link");
	syscall(SYS_readlink, text, text, sizeof text);
	syscall(SYS_readlink, "link", text, sizeof text);
	write(50, unreadable, 9);
	syscall(SYS_access, unreadable, 0);

	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, 0);
	write(50, unreadable, 9);
	syscall(SYS_mkdir, "made", 0700);
	sigprocmask(SIG_UNBLOCK, &all, 0);
	syscall(SYS_getppid); // and up to here

	pipe(ends);
	pass_descriptor(ends[1]);
	connect_to_self(AF_UNIX, &(struct sockaddr_un){AF_UNIX, "socket"}, sizeof(struct sockaddr_un));
	connect_to_self(AF_INET, &(struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in));
	return *unreadable; // the handler must still be there
}
