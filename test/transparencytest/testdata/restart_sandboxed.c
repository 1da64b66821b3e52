// Timed waits go on through ignored signals, an attach and a detach, under a filter that forbids restart_syscall.
// variants: plain
// i386: yes
#include "harness/harness.h"
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

enum { KINDS = 6 };

// Two threads have their time left stored here.
static struct timespec unread;

static long milliseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long wait_by(int kind, long ms) {
	static int word;
	struct timespec time = {0, ms * 1000000};
	switch (kind) {
	case 0: return syscall(SYS_nanosleep, &time, NULL);
	case 1: return syscall(SYS_nanosleep, &time, &time);
	case 2: return syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, &unread);
	case 3: return poll(NULL, 0, ms);
	case 4: return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &time);
	}
	clock_gettime(CLOCK_MONOTONIC, &time);
	time.tv_sec += (time.tv_nsec + ms * 1000000) / 1000000000;
	time.tv_nsec = (time.tv_nsec + ms * 1000000) % 1000000000;
	return syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, &time, NULL, FUTEX_BITSET_MATCH_ANY);
}

static void *sleep_longer(void *unused) {
	RETRY(syscall(SYS_nanosleep, &(struct timespec){1000}, &unread));
	puts("the long sleep has ended");
	return 0;
}

static void disturb(int waits) {
	char kind;
	while (read(waits, &kind, 1) == 1) {
		nap(10);
		attach_now();
		kill(getppid(), SIGWINCH);
		detach_now();
		MUST(write(waits, &kind, 1));
	}
	_exit(0);
}

int main(void) {
	int ends[2];
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t child = MUST(fork());
	if (child == 0) close(ends[0]), disturb(ends[1]);

	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_restart_syscall, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
	pthread_t sleeper;
	pthread_create(&sleeper, 0, sleep_longer, 0);
	long ms = getenv("ATTACHES") ? 150 : 40;
	for (char kind = 0; kind < KINDS; kind++) {
		MUST(write(ends[0], &kind, 1));
		long began = milliseconds();
		SHOW(wait_by(kind, ms));
		SHOW(milliseconds() - began >= ms);
		MUST(read(ends[0], &kind, 1));
	}
	close(ends[0]);
	reap(child);
}
