// Code that is generated and rewritten, other stacks, and the processor's state.
// variants: plain thread+handled
// flags: -lm
#include "harness/harness.h"
#include <asm/prctl.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fenv.h>
#include <ucontext.h>

typedef int function(void);

static void generate(unsigned char *writable, function *run) {
	memcpy(writable, "\xb8\0\0\0\0\xc3", 6); // mov $0, %eax; ret
	for (int i = 1; i <= 3; i++) {
		writable[1] = i;
		SHOW(run());
	}
}

static void generated(void) {
	unsigned char *code = (void *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	generate(code, (function *)code);
	// movb $9, 1(%rip), which is the operand of the next instruction
	memcpy(code, "\xc6\x05\1\0\0\0\x09\xb8\0\0\0\0\xc3", 13);
	SHOW(((function *)code)());
	int file = MUST(memfd_create("code", 0));
	MUST(ftruncate(file, 4096));
	generate((void *)MUST(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0)), (function *)MUST(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0)));
}

static ucontext_t caller, coroutine;

static void yield_forever(void) {
	for (int i = 0;; swapcontext(&coroutine, &caller))
		SHOW(i++);
}

static void stacks(void) {
	static char stack[1 << 16];
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){stack, 0, sizeof stack};
	makecontext(&coroutine, yield_forever, 0);
	swapcontext(&caller, &coroutine);
	swapcontext(&caller, &coroutine);
}

static void unwind(int signal) {
	void *frames[16];
	SHOW(backtrace(frames, 16));
	SHOW(fegetround());
}

static void state(void) {
	signal(SIGUSR1, unwind);
	fesetround(FE_UPWARD);
	raise(SIGUSR1);
	SHOW(fegetround());

	long cell = 77, through_gs;
	MUST(syscall(SYS_arch_prctl, ARCH_SET_GS, &cell));
	asm volatile("mov %%gs:0, %0" : "=r"(through_gs) : "m"(cell));
	SHOW(through_gs);

	// A system call leaves its return address in rcx, and the flags in r11.
	long number = SYS_getppid, address, flags;
	asm volatile("stc; syscall; 1: lea 1b(%%rip), %%rdx; sub %%rdx, %%rcx; mov %%r11, %%rdx" : "+a"(number), "=c"(address), "=d"(flags)::"r11");
	SHOW(address);
	SHOW(flags & 0x101);
}

int main(void) {
	generated();
	stacks();
	state();
	void *library = dlopen("libresolv.so.2", RTLD_LAZY);
	SHOW(((unsigned (*)(const char *))dlsym(library, "ns_get16"))("\1\2"));
	SHOW(dlclose(library));
	return 0;
}
