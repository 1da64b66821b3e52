// 64-bit code makes calls by int $0x80, whose numbers mean other calls to `syscall`.
// variants: plain
// modes: trace stub
#include "harness/harness.h"
#include <sys/ptrace.h>

enum { EXIT = 1, PTRACE = 26 };

static long int80(long number, long first) {
	asm volatile("int $0x80" : "+a"(number) : "b"(first), "c"(0), "d"(0), "S"(0), "D"(0) : "r8", "r9", "r10", "r11", "memory");
	return number;
}

static void *exit_alone(void *unused) { return (void *)int80(EXIT, 0); }

static void *do_nothing(void *unused) { return NULL; }

static void run_thread(void *(*body)(void *)) {
	pthread_t thread;
	pthread_create(&thread, NULL, body, NULL);
	SHOW(pthread_join(thread, NULL));
}

int main(int argc, char **argv) {
	if (argc > 1)
		return 0;
	run_thread(exit_alone);
	run_thread(do_nothing);
	SHOW(main(2, argv)); // at a breakpoint, when traced

	pid_t child = MUST(fork());
	if (child == 0)
		_exit(-int80(PTRACE, PTRACE_TRACEME));
	reap(child);
	return 0;
}
