// Does, as its argument says, one of the things that make the past hard to work out.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))

volatile long total;

KEEP void finished(void) { __asm__ volatile("" ::: "memory"); }

KEEP long leaf(long x) {
	long tripled = 3 * x;
	return tripled + 1; // in leaf
}

KEEP long descend(int depth, void (*bottom)(void)) {
	char *room = depth % 3 ? NULL : alloca(16 * depth + 16);
	if (room)
		total += snprintf(room, 16, "%d", depth);
	if (depth == 0 && bottom)
		bottom();
	total += depth ? descend(depth - 1, bottom) : 0;
	return leaf(depth);
}

KEEP void middle(int round) {
	total += leaf(round); // first in middle
	total += leaf(total); // second in middle
	total &= 0xffff;      // last in middle
}

static void calls(void) {
	for (int round = 0; round < 3; round++)
		middle(round); // calls middle
	finished();
}

static void mixed(void) {
	struct timespec now;
	for (int round = 0; round < 8; round++) {
		descend(round, NULL);
		clock_gettime(CLOCK_MONOTONIC, &now);
		total += getppid() + __builtin_ia32_rdtsc();
		__asm__ volatile("mov $5, %%ecx; 1: loop 1b; jrcxz 2f; nop; 2: call 3f; 3: pop %%rcx" ::: "rcx", "memory");
	}
	finished();
}

static sigjmp_buf landing;
static void jump(void) { siglongjmp(landing, 1); }

static void jumps(void) {
	for (volatile int round = 0; round < 4; round++)
		if (!sigsetjmp(landing, 0))
			descend(round + 2, jump);
	middle(0);
	finished();
}

static volatile int handled;
static void handler(int signal) {
	middle(signal);
	if (++handled == 6)
		finished();
}

static void signals(void) {
	signal(SIGUSR1, handler);
	signal(SIGALRM, handler);
	for (int i = 0; i < 3; i++)
		raise(SIGUSR1);
	sigset_t alarm, none;
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	sigprocmask(SIG_BLOCK, &alarm, &none);
	while (handled < 6) {
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
		sigsuspend(&none);
	}
}

static ucontext_t contexts[3];
static int turn;
static void yield(void) {
	int from = turn;
	turn = (turn + 1) % 3;
	swapcontext(&contexts[from], &contexts[turn]);
}

static void coroutine(void) {
	for (int round = 0; round < 4; round++)
		descend(2, yield);
	finished();
}

static void coroutines(void) {
	static char stacks[3][65536];
	for (int i = 1; i < 3; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
		makecontext(&contexts[i], coroutine, 0);
	}
	coroutine();
}

static pthread_barrier_t barrier;
static void *worker(void *shared) {
	for (int round = 0; round < 4; round++) {
		*(volatile long *)shared += leaf(round);
		pthread_barrier_wait(&barrier);
	}
	return NULL;
}

static void threads(void) {
	pthread_t brief, lasting;
	long onStack = 0;
	pthread_barrier_init(&barrier, NULL, 3);
	pthread_create(&brief, NULL, worker, &onStack);
	pthread_create(&lasting, NULL, worker, &onStack);
	worker(&onStack);
	pthread_join(brief, NULL);
	for (int round = 0; round < 30; round++) // whatever the schedule, the trace ends in a thread that is still there
		total += round;
	finished();
}

KEEP void fill(volatile char *to, int count) {
	while (count--)
		*to++ = 'A';
}

KEEP void victim(int count) {
	char buffer[16];
	fill(buffer, count); // overflows
	middle(buffer[0]);
}

static void smash(void) { victim(64); }

// These are in assembly so that they have the same frames at any level of optimisation.
// stray(word) writes over its caller's saved rbp, by way of a pointer that no trace can tell.
void survives(void), skips_a_frame(void), changes_back(void), changes_back_late(void), same_callee(void), other_callee(void);
__asm__(
	".macro enter_frame\n .cfi_startproc; push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16\n"
	"mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n .endm\n"
	".macro end_frame\n .cfi_def_cfa %rsp, 8; ret; .cfi_endproc\n .endm\n"
	".pushsection .text\n"
	"stray: enter_frame; movq %rbp, %xmm0; movq %xmm0, %rax; mov %rdi, (%rax); mov $0, %eax; pop %rbp; end_frame\n"
	"ignores_rbp: enter_frame; mov $0x5151, %edi; call stray; nop; call harmless; pop %rbp; end_frame\n"
	"harmless: enter_frame; nop; pop %rbp; end_frame\n"
	"survives: enter_frame; call ignores_rbp; call finished; leave; end_frame\n"
	"skipped: enter_frame; mov (%rbp), %rdi; call stray; nop; call harmless; leave; end_frame\n"
	"skipping: enter_frame; call skipped; leave; end_frame\n"
	"skips_a_frame: enter_frame; call skipping; call finished; leave; end_frame\n"
	"swaps: enter_frame; mov (%rbp), %rdx; movq $7, (%rbp); nop; mov %rdx, (%rbp); pop %rbp; end_frame\n"
	"changes_back: enter_frame; call swaps; call finished; leave; end_frame\n"
	"spins: .cfi_startproc; lock orq $0, (%rsp); 1: dec %edi; jnz 1b; ret; .cfi_endproc\n"
	"masks: enter_frame; notq (%rbp); notq 8(%rbp); mov $1100, %edi; call spins; notq 8(%rbp); notq (%rbp); leave; end_frame\n"
	"changes_back_late: enter_frame; call masks; call finished; leave; end_frame\n"
	// redirects(address) runs for long, and then replaces its own return address.
	"redirects: enter_frame; mov %rdi, %rsi; mov $3000, %edi; call spins; call harmless\n"
	"movq %rbp, %xmm0; movq %xmm0, %rax; mov %rsi, 8(%rax); mov $0, %eax; call finished; leave; end_frame\n"
	"same_callee: enter_frame; mov $1f, %edi; call redirects; call redirects; 1: leave; end_frame\n"
	"other_callee: enter_frame; mov $1f, %edi; call redirects; call harmless; 1: leave; end_frame\n"
	".popsection");

// Neither store is in reach of the inference at `strayed`, and the pointer is not followed.
static long *volatile stray_target;
KEEP void strayed(void) { __asm__ volatile(""); }
static void spin(void) {
	for (volatile int i = 0; i < 1500; i++) {}
}
KEEP __attribute__((optimize("no-omit-frame-pointer"))) void flips(void) {
	volatile int keeps_a_frame = 0;
	stray_target = __builtin_frame_address(0);
	stray_target[0] ^= 0x40, stray_target[1] ^= 0x40;
	spin();
	strayed();
	spin();
	stray_target[0] ^= 0x40, stray_target[1] ^= 0x40 + keeps_a_frame;
}
static void strays_back(void) {
	volatile int keeps_a_frame = 0;
	flips();
	finished();
	(void)keeps_a_frame;
}

static void edit_context(int signal, siginfo_t *info, void *context) {
	greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
	regs[REG_RBP] += 0x40;
	regs[REG_RSP] -= 0x100;
}

KEEP void interrupted(long pid) {
	long number = SYS_kill;
	__asm__ volatile("mov %%rsp, %%r8; mov %%rbp, %%r9; syscall; nop; nop; mov %%r9, %%rbp; nop; mov %%r8, %%rsp"
		: "+a"(number) : "D"(pid), "S"(SIGUSR1) : "rcx", "r8", "r9", "r11", "memory");
}

static void edits_context(void) {
	sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = edit_context, .sa_flags = SA_SIGINFO}, NULL);
	interrupted(getpid());
	finished();
}

static void on_trap(int signal) { total += signal; }

static void traps(void) {
	signal(SIGTRAP, on_trap);
	middle(1);
	__asm__ volatile("int3");
	middle(2);
	finished();
}

static void generated(void) {
	unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int nops = 0; nops < 3; nops++) {
		mprotect(code, 4096, PROT_READ | PROT_WRITE);
		memset(code, 0x90, nops);
		code[nops] = 0xc3;
		mprotect(code, 4096, PROT_READ | PROT_EXEC);
		((void (*)(void))code)();
	}
	finished();
}

static void unstable(void) {
	unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	code[0] = 0xc3;
	((void (*)(void))code)();
	getppid();
	finished();
}

const long setting[512] __attribute__((aligned(4096))) = {11}, constant[512] __attribute__((aligned(4096))) = {12};

KEEP void configure(long value) {
	mprotect((void *)setting, 4096, PROT_READ | PROT_WRITE);
	*(volatile long *)setting = value;
	mprotect((void *)setting, 4096, PROT_READ);
}

static void restores(void) {
	configure(50);
	configure(11);
	finished();
}

long *buffer;

KEEP void filled(void) { __asm__ volatile("" ::: "memory"); }

// As a program does that reads its own symbols.
static void maps_itself(void) {
	buffer = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*buffer = 77;
	filled();
	mmap(buffer, 4096, PROT_READ, MAP_PRIVATE | MAP_FIXED, open("/proc/self/exe", O_RDONLY), 0);
	finished();
}

KEEP void culprit(void) { getpgid(0); }

static void runs_on(void) {
	getppid();
	middle(1);
	culprit();
	for (int round = 0; round < 1000; round++) {
		middle(round);
		getuid();
	}
	finished();
}

static void long_run(void) {
	for (int round = 0; round < 200000; round++)
		middle(round);
	finished();
}

static void longer_run(void) {
	for (int round = 0; round < 700000; round++)
		middle(round);
	finished();
}

static void very_long_run(void) {
	for (int round = 0; round < 8000000; round++)
		middle(round);
	finished();
}

static void *long_worker(void *unused) {
	for (int round = 0; round < 30000; round++) {
		middle(round);
		if (round % 1000 == 0)
			pthread_barrier_wait(&barrier);
	}
	return NULL;
}

static void long_threads(void) {
	pthread_t other;
	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&other, NULL, long_worker, NULL);
	long_worker(NULL);
	pthread_join(other, NULL);
	finished();
}

static void late_smash(void) {
	for (int round = 0; round < 50000; round++)
		middle(round);
	victim(64);
}

// Without optimisation twice ends with pop and not leave, so nothing checks its rbp.
volatile long *pointer = &total;
KEEP void poke(void) { *pointer += 1; }
KEEP void twice(void) {
	poke(); // first poke
	poke();
}

static void unchecked(void) {
	twice();
	getppid(); // so that the present says nothing of where the stores went
	finished();
}

static void waits(void) {
	char line[8];
	write(1, "ready\n", 6);
	read(0, line, sizeof line);
	calls();
}

int main(int argc, char **argv) {
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{"calls", calls}, {"mixed", mixed}, {"jumps", jumps}, {"signals", signals}, {"coroutines", coroutines},
		{"threads", threads}, {"smash", smash}, {"generated", generated}, {"unstable", unstable},
		{"runs_on", runs_on}, {"long_run", long_run}, {"waits", waits}, {"restores", restores},
		{"maps_itself", maps_itself}, {"survives", survives}, {"skips_a_frame", skips_a_frame},
		{"changes_back", changes_back}, {"edits_context", edits_context}, {"traps", traps},
		{"very_long_run", very_long_run}, {"long_threads", long_threads}, {"late_smash", late_smash},
		{"unchecked", unchecked}, {"changes_back_late", changes_back_late}, {"same_callee", same_callee},
		{"other_callee", other_callee}, {"strays_back", strays_back}, {"longer_run", longer_run},
	};
	for (unsigned i = 0; argc > 1 && i < sizeof modes / sizeof *modes; i++)
		if (!strcmp(argv[1], modes[i].name))
			modes[i].run();
	return 0;
}
