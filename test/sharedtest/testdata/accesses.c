// Uses shared memory in every way, while a child changes it. Each scenario checks itself.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))
enum { PAGE = 4096, SIZE = 4 * PAGE, RW = PROT_READ | PROT_WRITE };

static void *map(size_t size, int prot, int flags, int fd) {
	void *at = mmap(NULL, size, prot, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	CHECK(at != MAP_FAILED);
	return at;
}

static int memory_file(void) {
	int fd = memfd_create("shared", 0);
	CHECK(ftruncate(fd, SIZE) == 0);
	return fd;
}

static void reap(void) {
	int status;
	CHECK(wait(&status) > 0 && status == 0);
}

static void ignore(int signal) {}

// Stops the program at all sorts of places in the recorder's code.
static void interrupt_often(void) {
	sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
	setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

// Each form has its operand at rsi + rdi, or at r11. The sum takes in the registers and the defined flags.
#define FORM(text)                                                                                                       \
	do {                                                                                                                   \
		uint64_t a = seed, c = seed >> 7, d = ~seed, index = 64;                                                             \
		char *base = at - index;                                                                                             \
		register char *r11 asm("r11") = at;                                                                                  \
		unsigned char carry, zero;                                                                                           \
		asm volatile("movq %%rax, %%xmm0; pshufd $0x14, %%xmm0, %%xmm0; cmp %%rcx, %%rdx;" text "; setc %3; setz %4;"         \
		             "movq %%xmm0, %%r8; xor %%r8, %%rdx"                                                                    \
		             : "+a"(a), "+c"(c), "+d"(d), "=m"(carry), "=m"(zero), "+S"(base), "+D"(index), "+r"(r11)                 \
		             :                                                                                                       \
		             : "memory", "cc", "r8", "xmm0");                                                                        \
		seed = (seed ^ a ^ c << 3 ^ d << 5 ^ carry ^ zero << 1 ^ (base + index - at) ^ (r11 - at)) * 0x9e3779b97f4a7c15 + 1; \
	} while (0)
#define AT "(%%rsi,%%rdi)"
#define SIZES(op) FORM(op " %%cl," AT); FORM(op " %%dh," AT); FORM(op " %%cx," AT); FORM(op " %%edx,3" AT); FORM(op " %%rcx,(%%r11)")

static uint64_t forms(char *at, uint64_t seed) {
	SIZES("mov"); SIZES("add"); SIZES("adc"); SIZES("sbb"); SIZES("xor"); SIZES("cmp"); SIZES("test"); SIZES("xadd"); SIZES("cmpxchg");
	FORM("mov " AT ",%%rax"); FORM("mov 1" AT ",%%ah"); FORM("movsbq " AT ",%%rcx"); FORM("movzwl 7(%%r11),%%edx"); FORM("movslq -4" AT ",%%rax");
	FORM("cmovb " AT ",%%rcx"); FORM("setb 9" AT); FORM("imul $7," AT ",%%rdx; test %%eax,%%eax"); FORM("mulq " AT "; test %%eax,%%eax");
	FORM("movl $0x12345678,300" AT); FORM("notq " AT); FORM("negw " AT); FORM("incb " AT); FORM("rolq %%cl," AT); FORM("btcq $9," AT "; inc %%eax");
	FORM("mov %%r11,%%r8; mov (%%r11),%%r11; mov %%r11,%%rax; mov %%r8,%%r11");
	FORM("xchg %%rbp,%%rcx; add " AT ",%%rbp; xchg %%rbp,%%rcx");
	FORM("movups " AT ",%%xmm0"); FORM("movups %%xmm0,5" AT); FORM("movq %%xmm0," AT); FORM("movq 2" AT ",%%xmm0"); FORM("pinsrw $1," AT ",%%xmm0");
	if (__builtin_cpu_supports("avx2")) {
		FORM("vpaddq " AT ",%%ymm0,%%ymm0; vmovdqu %%ymm0,1(%%r11); vzeroupper");
	}
	if (__builtin_cpu_supports("avx512bw")) {
		FORM("vpxorq 64" AT ",%%zmm0,%%zmm0; vmovdqu64 %%zmm0,-64(%%r11); vzeroupper");
	}
	if ((uintptr_t)at % 8 == 0) {
		FORM("xchg %%rcx," AT); FORM("xchg %%ah," AT); FORM("lock xadd %%edx," AT); FORM("lock decw (%%r11)"); FORM("lock cmpxchg %%rcx," AT);
		FORM("mov " AT ",%%eax; lock cmpxchg %%ecx," AT);
	}
	return seed;
}

static uint64_t work(char *memory, uint64_t seed) {
	for (int offset = PAGE - 70; offset < PAGE + 10; offset++) seed = forms(memory + offset, seed);
	memmove(memory + 17, memory + PAGE - 100, 200 + seed % 3000);
	memset(memory + 3 * PAGE, seed, seed % PAGE);
	return seed + strnlen(memory + seed % PAGE, 2 * PAGE);
}

// The same instructions give the same results in shared memory as in private.
static void instructions(void) {
	char *shared = map(SIZE, RW, MAP_SHARED, memory_file()), *own = map(SIZE, RW, MAP_PRIVATE, -1);
	interrupt_often();
	for (uint64_t round = 1, seed = 1; round <= 12; round++) {
		if (fork() == 0) {
			for (int i = 0; i < SIZE; i += round) shared[i] += i * round;
			_exit(0);
		}
		reap();
		for (int i = 0; i < SIZE; i += round) own[i] += i * round;
		uint64_t expected = work(own, seed);
		seed = work(shared, seed);
		CHECK(seed == expected && memcmp(shared, own, SIZE) == 0);
	}
}

// No atomic update is lost, no load goes back in time, and no vector is torn.
static void races(void) {
	enum { COUNT = 100000 };
	typedef long pair __attribute__((vector_size(16)));
	struct { long sum; volatile long clock, done; volatile pair both; } *shared = map(PAGE, RW, MAP_SHARED, memory_file());
	if (fork() == 0) {
		long added = 0;
		for (; !shared->done; added++) {
			__atomic_fetch_add(&shared->sum, 1, __ATOMIC_SEQ_CST);
			shared->both = (pair){added, added};
			shared->clock++;
			for (volatile int pause = 0; pause < added % 512; pause++) {}
		}
		__atomic_fetch_sub(&shared->sum, added, __ATOMIC_SEQ_CST);
		_exit(0);
	}
	interrupt_often();
	while (shared->clock == 0) usleep(1000);
	for (long i = 0, last = 0; i < COUNT; i++) {
		__atomic_fetch_add(&shared->sum, 1, __ATOMIC_SEQ_CST);
		long now = shared->clock;
		pair both = shared->both;
		CHECK(now >= last && (both[0] == both[1] || !__builtin_cpu_supports("avx")));
		last = now;
	}
	shared->done = 1;
	reap();
	CHECK(shared->sum == COUNT);
}

static sigjmp_buf recovery;
static siginfo_t fault;
static greg_t rdx;

static void caught(int signal, siginfo_t *info, void *context) {
	fault = *info, rdx = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RDX];
	siglongjmp(recovery, 1);
}

#define FAULTS(text, at)                                   \
	static int faults_##at(volatile long *where) {           \
		long value = 5;                                        \
		if (sigsetjmp(recovery, 1)) {                          \
			CHECK(fault.si_addr == where && rdx == 5);           \
			return fault.si_signo;                               \
		}                                                      \
		asm volatile(text : "+d"(value), "+m"(*where)::"cc"); \
		return 0;                                              \
	}
FAULTS("mov %1,%0", loading)
FAULTS("mov %0,%1", storing)
FAULTS("xadd %0,%1", updating)
FAULTS("lock xadd %0,%1", locked)

// An access that faults has done nothing, and the handler sees the program's own address and registers.
static void faults(void) {
	int (*const ways[])(volatile long *) = {faults_loading, faults_storing, faults_updating, faults_locked};
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = caught, .sa_flags = SA_SIGINFO}, NULL);
	sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = caught, .sa_flags = SA_SIGINFO}, NULL);
	for (int way = 0; way < 4; way++) {
		int fd = memory_file();
		volatile long *shared = map(PAGE, RW, MAP_SHARED, fd);
		CHECK(ways[way](shared) == 0);
		long before = *shared;
		CHECK(mprotect((void *)shared, PAGE, PROT_READ) == 0);
		CHECK(ways[way](shared) == (way == 0 ? 0 : SIGSEGV) && *shared == before);
		CHECK(mprotect((void *)shared, PAGE, RW) == 0);
		if (fork() == 0) _exit(ftruncate(fd, 0));
		reap();
		CHECK(ways[way](shared) == SIGBUS);
	}
}

// More pages are used than the recorder has copies.
static void sparse(void) {
	const size_t size = 1ul << 30, stride = 96 << 10;
	volatile char *shared = map(size, RW, MAP_SHARED | MAP_NORESERVE, -1);
	for (size_t at = 0; at < size; at += stride) shared[at] = at / stride;
	if (fork() == 0) {
		for (size_t at = 0; at < size; at += 3 * stride) shared[at]++;
		_exit(0);
	}
	reap();
	for (size_t at = 0; at < size; at += stride) CHECK(shared[at] == (char)(at / stride + (at / stride % 3 == 0)));
}

int main(int argc, char **argv) {
	if (!strcmp(argv[1], "instructions")) instructions();
	if (!strcmp(argv[1], "races")) races();
	if (!strcmp(argv[1], "faults")) faults();
	if (!strcmp(argv[1], "sparse")) sparse();
	puts("done");
}
