// Passes one instruction with many values, and prints what came of them. Usage: probed ROUNDS [masked]
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static const long edges[] = {0, 1, -1, 2, 63, 64, 65, 255, -128, 1L << 31, 1L << 32, -1UL >> 1, 1UL << 63};
long cell[2];
char text[32];
volatile int handled;

__attribute__((noinline)) void done(void) { asm volatile(""); }

// At `probed` the flags, the direction flag and every register that a probe borrows are in use.
__attribute__((noinline, noclone)) long pass(long a, long b, const void *pointer, long round) {
	asm volatile("movq %%rdi, %%xmm3; mov %%rsi, %%r11; xor %%eax, %%eax; std; cmp %%rsi, %%rdi\n"
		".globl probed; probed: setl %%al; adc %%r11, %%rax; scasb; cld; add %%rdi, %%rax; add %%rcx, %%rax; add %%rsi, %%rax"
		: "=&a"(b), "+D"(a) : "S"(b), "d"(pointer), "c"(round) : "r11", "xmm3", "cc", "memory");
	return b;
}

static void handle(int signal) { handled = signal; }

int main(int argc, char **argv) {
	sigset_t faults;
	sigemptyset(&faults), sigaddset(&faults, SIGSEGV);
	signal(SIGSEGV, handle);
	if (argc > 2) sigprocmask(SIG_BLOCK, &faults, 0);
	unsigned long x = 88172645463325252UL, sum = 0;
	for (long round = 0; round < atol(argv[1]); round++) {
		x ^= x << 13, x ^= x >> 7, x ^= x << 17;
		cell[0] = x, cell[1] = round;
		snprintf(text, sizeof text, "%lx", x >> round % 64);
		sum = 31 * sum + pass((long)&text[x % 8], round % 3 ? edges[x % 13] : (long)x, round % 5 ? cell : 0, round);
		if (round % 16 == 0) syscall(SYS_getppid);
	}
	sigprocmask(SIG_UNBLOCK, &faults, 0);
	raise(SIGSEGV);
	done();
	printf("%lx %d\n", sum, handled);
}
