// What a debugger asks of a process beside its variables, before and after the program changes it.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

char *const first = (char *)0x510000000, *const second = (char *)0x620000000;
volatile int lap, handled, trap_code;
unsigned environment[7];
static pthread_barrier_t named;

void before(void) {}
void after(void) {}
void end(void) {}

static void *idle(void *unused) {
	pthread_barrier_wait(&named);
	return 0;
}

static void on_signal(int number, siginfo_t *info, void *context) {
	handled++;
	trap_code = info->si_code;
}

static void place(char *at, const char *text) {
	strcpy(mmap(at, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), text);
}

int main(int argc, char **argv) {
	// This comes first, since AMD's processors forget the address at a switch to another thread.
	__asm__ volatile(".globl stored_x87\nstored_x87: fld1\nfnstenv environment(%%rip)\nfstp %%st" ::: "memory");
	pthread_t helper;
	pthread_barrier_init(&named, 0, 2);
	pthread_create(&helper, 0, idle, 0);
	pthread_setname_np(helper, "young");
	prctl(PR_SET_NAME, "morning");
	chdir("/usr");
	place(first, "dawn");
	// Some processors keep the last instruction's address for a debugger only while an exception is pending.
	static const short trapping = 0x37b;
	__asm__ volatile("fld1\nfldcw %0\nfldz\n.globl last_x87\nlast_x87: fdivr %%st(1), %%st" : : "m"(trapping) : "memory");
	before();
	__asm__ volatile("fninit");

	pthread_setname_np(helper, "old");
	prctl(PR_SET_NAME, "evening");
	chdir("/");
	munmap(first, 4096);
	place(second, "dusk");
	argv[1][0] = 'W';
	pthread_barrier_wait(&named);
	pthread_join(helper, 0);
	after();

	struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
	sigaction(SIGALRM, &action, 0);
	sigaction(SIGTRAP, &action, 0);
	for (lap = 0; lap < 3; lap++) {
		long number = SYS_kill;
		__asm__ volatile("syscall\n.globl interrupted\ninterrupted: nop" : "+a"(number) : "D"(getpid()), "S"(SIGALRM) : "rcx", "r11", "memory");
	}
	__asm__ volatile(".globl trap\ntrap: int3\nnop" ::: "memory");
	end();
}
