// The program of format-1.rec and format-2.rec. It has no C library and asks nothing of the processor, so that any x86-64 replays it.
// It makes most kinds of event: calls, a mapped file, rdtsc, a signal, and a second thread.
#include <asm/unistd.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <linux/sched.h>

static long call(long number, long a, long b, long c, long d, long e) {
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
	return number;
}

volatile long total;
static volatile int helper;
static char stack[4096] __attribute__((aligned(16)));

__attribute__((noipa)) void note(const char *what, long value) { total += value; }

static void handle(int signal) { note("signal", signal); }
__attribute__((naked)) static void restore(void) { __asm__("mov $15, %eax; syscall"); }

__attribute__((used)) static void help(void) {
	double sum = 0;
	for (int i = 1; i <= 3000000; i++) sum += i * 0.5;
	note("thread", sum);
	call(__NR_exit, 0, 0, 0, 0, 0);
}

__attribute__((force_align_arg_pointer)) void _start(void) {
	char text[8] = "", *page;
	unsigned low, high;
	note("read", call(__NR_read, 0, (long)text, sizeof text - 1, 0, 0));
	note(text, 0);
	page = (char *)call(__NR_mmap, 0, 4096, PROT_READ, MAP_PRIVATE, call(__NR_open, (long)"/data", 0, 0, 0, 0));
	note(page, 1);
	call(__NR_munmap, (long)page, 4096, 0, 0, 0);
	__asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
	note("rdtsc", (low | high) != 0);

	long action[4] = {(long)handle, 0x04000000, (long)restore, 0};
	call(__NR_rt_sigaction, 10, (long)action, 0, 8, 0);
	call(__NR_kill, call(__NR_getpid, 0, 0, 0, 0, 0), 10, 0, 0, 0);

#if FORMAT >= 2 // a pipe, an event that is too large for its section, and a child
	static char large[2 << 20];
	int ends[2];
	call(__NR_pipe, (long)ends, 0, 0, 0, 0);
	call(__NR_write, ends[1], (long)"piped", 5, 0, 0);
	note(text, call(__NR_read, ends[0], (long)text, 5, 0, 0));
	long size = call(__NR_read, call(__NR_open, (long)"/large", 0, 0, 0, 0), (long)large, sizeof large, 0, 0);
	note(large + size - 3, size);
	if (!call(__NR_fork, 0, 0, 0, 0, 0)) call(__NR_exit_group, 9, 0, 0, 0, 0);
	call(__NR_wait4, -1, (long)ends, 0, 0, 0);
	note("child", ends[0] >> 8);
#endif

	long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID, result = __NR_clone;
	register long cleared __asm__("r10") = (long)&helper;
	__asm__ volatile("syscall; test %%rax, %%rax; jnz 1f; call help; 1:"
			 : "+a"(result) : "D"(flags), "S"(stack + sizeof stack), "d"(&helper), "r"(cleared) : "rcx", "r11", "memory");
	double sum = 0;
	for (int i = 1; i <= 3000000; i++) sum += i * 0.25;
	for (int id; (id = helper);) call(__NR_futex, (long)&helper, FUTEX_WAIT, id, 0, 0);
	note("main", sum);
	call(__NR_exit_group, 7, 0, 0, 0, 0);
}
