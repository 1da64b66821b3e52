// Faults that the program handles, and what their handlers are told.
// variants: plain thread+handled
// flags: -lm -w
#include "harness/harness.h"
#include <fenv.h>
#include <setjmp.h>
#include <sys/resource.h>
#include <ucontext.h>

static sigjmp_buf escape;
static char *page;

static void leave(int signal, siginfo_t *info, void *context) {
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	printf("signal %d, code %d, trap %lld", signal, info->si_code, registers[REG_TRAPNO]);
	if (info->si_addr == (void *)registers[REG_RIP])
		printf(", at the pc");
	if ((size_t)((char *)info->si_addr - page) < 8192)
		printf(", at page+%td, error %llx", (char *)info->si_addr - page, registers[REG_ERR] & ~1);
	puts("");
	siglongjmp(escape, 1);
}

static void repair(int signal, siginfo_t *info, void *context) {
	SHOW(((ucontext_t *)context)->uc_mcontext.gregs[REG_RCX]);
	mprotect(page + 4096, 4096, PROT_READ | PROT_WRITE);
}

static int recurse(volatile char *above) {
	volatile char frame[4000] = {*above};
	return recurse(frame) + frame[1];
}

#define TRY(statement) \
	if (!sigsetjmp(escape, 1)) { \
		printf("%s: ", #statement); \
		statement; \
	}

int main(void) {
	static char alternate[1 << 16];
	sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, NULL);
	struct sigaction action = {.sa_sigaction = leave, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	for (int *signal = (int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, 0}; *signal; signal++)
		sigaction(*signal, &action, NULL);

	page = (char *)MUST(mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	TRY(page[5] = 1);
	TRY(((void (*)(void))page)());
	TRY(*(volatile char *)0x8000000000000000 = 1);
	TRY(((void (*volatile)(void))0x8000000000000000)());
	TRY(asm volatile("ud2"));
	TRY(asm volatile("hlt"));
	TRY(asm volatile("int3"));
	TRY(asm volatile("int $4"));
	TRY(asm volatile(".byte 0xf1"));
	TRY(asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "eax", "ecx", "edx"));
	TRY(asm volatile("movaps 1(%0), %%xmm0" ::"r"(page) : "xmm0"));
	volatile double zero = 0;
	TRY(feenableexcept(FE_DIVBYZERO); zero = 1 / zero);
	MUST(setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 18, 1 << 18}));
	signal(SIGURG, SIG_IGN); // there would be no room for its frame
	TRY(recurse(page));

	int file = MUST(open("short", O_RDWR | O_CREAT, 0600));
	MUST(write(file, "x", 1));
	for (int *sharing = (int[]){MAP_PRIVATE, MAP_SHARED, 0}; *sharing; sharing++) {
		MUST(mmap(page, 8192, PROT_READ | PROT_WRITE, *sharing | MAP_FIXED, file, 0));
		TRY(page[4097] = 1);
	}

	// A string instruction goes on from where it faulted.
	MUST(mmap(page, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	mprotect(page + 4096, 4096, PROT_NONE);
	action.sa_sigaction = repair;
	sigaction(SIGSEGV, &action, NULL);
	char *to = page + 4090;
	size_t count = 10;
	asm volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory");
	show_bytes("page", page, 8192);
	return 0;
}
