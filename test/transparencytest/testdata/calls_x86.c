// Rare ways to use an x86 processor.
// variants: plain
// modes: record trace stub-recording
#include "harness/harness.h"
#include <asm/ldt.h>
#include <asm/prctl.h>
#include <setjmp.h>
#include <sys/prctl.h>

static sigjmp_buf escape;
static volatile int steps;

static void leave(int signal) { siglongjmp(escape, signal); }
static void count_step(int signal) { steps++; }

static int signal_of(void (*action)(void)) {
	int signal = sigsetjmp(escape, 1);
	if (signal == 0)
		action();
	return signal;
}

static void read_counter(void) {
	prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
	asm volatile("rdtsc" ::: "eax", "edx");
}

static void identify(void) {
	syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
	asm volatile("cpuid" ::: "eax", "ebx", "ecx", "edx");
}

static void call_legacy_time(void) { ((long (*)(void *))0xffffffffff600400)(NULL); }

static void call_as_i386(void) {
	int result;
	asm volatile("int $0x80" : "=a"(result) : "a"(20) : "r8", "r9", "r10", "r11");
	SHOW(result == getpid());
}

static void misalign(void) {
	static long words[2];
	asm volatile("pushf; orl $0x40000, (%%rsp); popf; mov 1(%0), %%eax; pushf; andl $~0x40000, (%%rsp); popf" ::"r"(words) : "eax");
}

static void step_itself(void) { asm volatile("pushf; orl $0x100, (%rsp); popf; nop; nop; pushf; andl $~0x100, (%rsp); popf"); }

static void step_return(void) {
	asm volatile("call 1f; pushf; andl $~0x100, (%rsp); popf; jmp 2f; 1: pushf; orl $0x100, (%rsp); popf; ret; 2:");
}

static void use_segment(void) {
	int *cell = (int *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0)), value;
	*cell = 5;
	struct user_desc segment = {.base_addr = (uintptr_t)cell, .limit = 4095, .seg_32bit = 1};
	if (SHOW((int)syscall(SYS_modify_ldt, 1, &segment, sizeof segment)) == 0) {
		asm volatile("mov %1, %%gs; mov %%gs:0, %0" : "=r"(value) : "r"(7) : "memory");
		SHOW(value);
	}
}

static void execute_only(void) {
	char *code = (char *)MUST(mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	*code = 0xc3;
	mprotect(code, 4096, PROT_EXEC);
	((void (*)(void))code)();
}

// A handler can be left with the alignment check on.
static void clear_check(int signal, siginfo_t *info, void *context) {
	asm volatile("pushf; andl $~0x40000, (%rsp); popf");
	leave(signal);
}

int main(int argc, char **argv) {
	signal(SIGSEGV, leave);
	sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = clear_check, .sa_flags = SA_SIGINFO}, NULL);
	signal(SIGTRAP, count_step);
	// Most of these end recording, which begins again with each exec.
	int next = argc > 1 ? *argv[1] - 'a' : 0;
	void (*cases[])(void) = {execute_only, call_legacy_time, misalign, use_segment, read_counter, identify, call_as_i386, step_itself, step_return};
	printf("case %d: signal %d, ", next, signal_of(cases[next]));
	SHOW(steps);
	prctl(PR_SET_TSC, PR_TSC_ENABLE);
	if (++next < sizeof cases / sizeof *cases)
		MUST(execl(argv[0], argv[0], (char[]){'a' + next, 0}, NULL));
	return 0;
}
