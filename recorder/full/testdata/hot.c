// Loops that run for long enough to be traced, and then do what their traces do not expect. It prints a sum of all that they compute.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define PAGE_OF(p) ((void *)((unsigned long)(p) & -4096))

unsigned long sum = 1;
static sigjmp_buf escape;
static long zero, *volatile cell = &zero;

KEEP void mark(void) {}
KEEP unsigned long twice(unsigned long x) { return 2 * x + 1; }
KEEP unsigned long thrice(unsigned long x) { return 3 * x + 1; }
KEEP unsigned long load(unsigned long x) { return x + *cell; }
KEEP __attribute__((aligned(4096))) unsigned long constant(void) { return 0x11223344; }
static unsigned long (*volatile step)(unsigned long) = twice;

KEEP unsigned long choose(unsigned kind, unsigned long x) {
	switch (kind) {
	case 0: return x + 3;
	case 1: return x ^ x >> 7;
	case 2: return x * 5;
	case 3: return x - 11;
	case 4: return x << 1 | x >> 63;
	case 5: return ~x;
	}
	return x;
}

static void *const *labels;

// It goes round until the test has seen its traces, or natively not at all.
KEEP unsigned long interpret(long turns, unsigned long x) {
	static void *const table[] = {&&calls, &&switches, &&loads, &&compares};
	static const char *volatile words[] = {"alpha", "beta"};
	labels = table;
#define NEXT if (--turns < 0) return x; goto *table[(x >> 13 ^ turns) & 3]
	NEXT;
calls:
	x = step(x) + constant();
	NEXT;
switches:
	x = choose(x >> 20 & 7, x);
	NEXT;
loads:
	x = load(x) * 31;
	NEXT;
compares:
	x += strlen(words[x >> 9 & 1]);
	NEXT;
}

// The test sets warming for as long as it wants the loop to go on.
volatile int warming;

static void work(void) {
	do interpret(1000, 7);
	while (warming);
	mark();
}

static void check(void) { sum = interpret(5000, sum); }

static void on_fault(int signal, siginfo_t *info, void *context) {
	greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
	sum += regs[REG_RIP] - (unsigned long)load + regs[REG_RDI];
	siglongjmp(escape, 1);
}

static void rewrite(const void *at, const void *with, size_t size, int protection) {
	if (mprotect(PAGE_OF(at), 4096, protection | PROT_WRITE)) exit(1);
	memmove((void *)at, with, size);
	if (mprotect(PAGE_OF(at), 4096, protection)) exit(1);
}

int main(void) {
	work();
	step = thrice;
	check();

	work();
	rewrite(&labels[0], &labels[1], sizeof *labels, PROT_READ);
	check();
	rewrite(&labels[1], &labels[3], sizeof *labels, PROT_READ);

	work();
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
	cell = 0;
	if (!sigsetjmp(escape, 1)) check();
	cell = &zero;

	work();
	unsigned long base = 1, seen;
	syscall(SYS_arch_prctl, ARCH_GET_GS, &base);
	asm volatile("mov %%gs:(%1), %0" : "=r"(seen) : "r"(&sum) : "memory");
	sum += base + seen;

	work();
	syscall(SYS_arch_prctl, ARCH_SET_GS, &sum);
	check();
	asm volatile("mov %%gs:0, %0" : "=r"(seen) : : "memory");
	printf("%lx\n", sum + seen);
}
