// Instructions of many kinds: libc, libm, the x87 unit, and those that translation treats specially.
#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) void done(void) { asm volatile(""); }

long cell = 5, table[4] = {1, 2, 3, 4};
long double wide = 1.25L;
__thread long local = 7;
static jmp_buf back;

static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static void leap(void) { longjmp(back, 1); }
void nothing(void) {}
void (*pointer)(void) = nothing;

static void awkward(void) {
	char from[40] = "a string that is copied by rep movsb", to[40];
	asm volatile(
		"sub $128, %%rsp\n"
		// r11 holds the tick counter, and rcx and r10 serve indirect branches.
		"mov $3, %%r11d; 1: add cell(%%rip), %%r10; dec %%r11; jnz 1b\n"
		"lea nothing(%%rip), %%r11; call *%%r11\n"
		"lea pointer(%%rip), %%r11; call *(%%r11)\n"
		"lea pointer(%%rip), %%rcx; xor %%r10d, %%r10d; call *(%%rcx,%%r10,8)\n"
		"call *pointer(%%rip)\n"
		"lea 2f(%%rip), %%r10; jmp *%%r10; 2: push %%r11; bswap %%r11; xchg %%rax, %%r11; pop %%r11\n"
		"mov $4, %%ecx; 3: add %%rcx, %%rax; loop 3b; jrcxz 4f; ud2; 4:\n"
		"push %%rax; call 5f; jmp 6f; 5: ret $8; 6:\n"
		// Each register that a RIP-relative operand can borrow.
		"add cell(%%rip), %%rsi; add cell(%%rip), %%rdi; add cell(%%rip), %%r11; addq $1, cell(%%rip)\n"
		"pushq cell(%%rip); popq table(%%rip); btsq %%rcx, table(%%rip)\n"
		"stc; pushf; clc; popf; adc $0, %%rax\n"
		"mov %0, %%rsi; mov %1, %%rdi; mov $37, %%ecx; rep movsb\n"
		"mov %0, %%rdi; mov $'c', %%al; mov $37, %%ecx; repne scasb\n"
		"std; lea 36(%1), %%rdi; mov $5, %%ecx; rep stosb; cld\n"
		"add $128, %%rsp\n"
		:: "r"(from), "r"(to) : "rax", "rcx", "rdx", "rsi", "rdi", "r10", "r11", "memory", "cc");
}

int main(void) {
	char text[200];
	int numbers[24];
	fenv_t environment;
	for (int i = 0; i < 24; i++) numbers[i] = i * 7919 % 31;
	qsort(numbers, 24, sizeof *numbers, order);
	awkward();
	wide = wide * wide + expl(wide);
	fegetenv(&environment);
	snprintf(text, sizeof text, "%d %g %Lg %s", numbers[3], sin(cell) + pow(cell, 0.3) + log(local), wide, "text");
	char *copy = memset(malloc(5000), strlen(text), 5000);
	if (!setjmp(back)) leap();
	free(copy);
	done();
	return 0;
}
