// Works for 0.8 s of processor time beside a thread that never wakes and one that often does, and then crashes.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

volatile long early, rounds, echoed, parked;
char heard[32], *made;
static int never[2], there[2], back[2];

static void *park(void *unused) {
	char byte;
	long result = SYS_read;
	asm volatile("movq %[value], %%xmm7; movq $1, %[parked]; syscall"
	             : "+a"(result), [parked] "=m"(parked)
	             : "D"(never[0]), "S"(&byte), "d"(1), [value] "r"(424242L)
	             : "rcx", "r11", "xmm7", "memory");
	return unused;
}

static void *echo(void *unused) {
	for (long n; read(there[0], &n, sizeof n) > 0 && write(back[1], &n, sizeof n) > 0;)
		echoed += n;
	return unused;
}

static void work_until(long milliseconds) {
	while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) {
		for (volatile int i = 0; i < 1000000; i++) {}
		long n = ++rounds;
		if (write(there[1], &n, sizeof n) < 0 || read(back[0], &n, sizeof n) < 0)
			_exit(1);
	}
}

int main(void) {
	pthread_t thread;
	if (pipe(never) || pipe(there) || pipe(back) || write(back[1], "an early input", 14) < 0 || read(back[0], heard, 14) < 0)
		return 1;
	pthread_create(&thread, NULL, park, NULL);
	pthread_create(&thread, NULL, echo, NULL);
	while (!parked)
		usleep(1000);
	early = 7; // EARLY
	work_until(400);
	made = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	strcpy(made, "made half way");
	mprotect(made, 4096, PROT_READ);
	work_until(800);
	*made = 0; // CRASH
}
