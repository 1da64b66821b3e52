// Calls with bad pointers, numbers and sizes fail as the kernel has them fail.
// variants: plain thread handled
// flags: -w
// i386: yes
#include "harness/harness.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

int main(void) {
	char *page = (char *)MUST(mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	char *bad = page + 4096;
	MUST(mprotect(bad, 4096, PROT_NONE));
	int ends[2];
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	MUST(write(ends[1], "0123456789", 10));
	SHOW(read(ends[0], bad, 10));
	SHOW(read(ends[0], NULL, 0));
	SHOW(read(ends[0], bad - 2, 2));
	SHOW(readv(ends[0], (void *)bad, 1));
	SHOW(readv(ends[0], (void *)page, 100000));
	SHOW(recvmsg(ends[0], (void *)bad, 0));
	SHOW(read(ends[0], bad - 8, 100));
	show_bytes("the page's end", bad - 8, 8);
	SHOW(write(ends[1], bad, 1));
	SHOW(RETRY(poll((void *)bad, 1, 0)));
	SHOW(poll((void *)page, -1, 0));
	SHOW(syscall(SYS_pselect6, -1, page, NULL, NULL, NULL, NULL));
	SHOW(epoll_wait(MUST(epoll_create1(0)), (void *)page, -1, 0));
	SHOW(getsockname(ends[0], (void *)page, &(socklen_t){-1}));
	SHOW(getsockname(ends[0], (void *)page, (void *)bad));
	SHOW(syscall(SYS_pipe, bad));
	SHOW(syscall(SYS_uname, bad - 10));
	SHOW(syscall(SYS_nanosleep, bad, NULL));
	SHOW(syscall(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8));
	SHOW(syscall(SYS_rt_sigaction, SIGKILL, page, NULL, 8));
	SHOW(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, bad, 8));
	SHOW(syscall(SYS_rt_sigprocmask, SIG_BLOCK, page, NULL, 7));
	SHOW(syscall(SYS_sigaltstack, bad, NULL));
	SHOW(syscall(SYS_clone3, bad, 88));
	SHOW(syscall(SYS_execve, bad, NULL, NULL));
	SHOW(open(bad, O_RDONLY));
	SHOW(munmap(page + 1, 1));
	SHOW(mmap(NULL, 0, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	SHOW(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, 99, 0));
	SHOW(mremap(page, 4096, 8192, 0));
	SHOW(syscall(9999));
	SHOW(syscall(-1));
	SHOW(dup(0));

	// The child is reaped although its status cannot be stored.
	pid_t child = MUST(fork());
	if (child == 0)
		_exit(0);
	SHOW(waitpid(child, (void *)bad, 0));
	SHOW(waitpid(child, NULL, 0));
	return 0;
}
