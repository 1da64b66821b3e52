// A long run in which a few pages are written, and a few functions run, only once or twice.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, CHURN = 4 << 20 };
#define ALONE __attribute__((noipa, aligned(PAGE)))

// Each of these starts a page that is otherwise left alone.
#define CELL(name) volatile char name[PAGE] __attribute__((aligned(PAGE)))
CELL(stored);
CELL(restored);
CELL(filled);
CELL(discarded);
CELL(before_fork);
CELL(never);
volatile char churn[CHURN];
volatile int round_now;

ALONE void rare(void) {}
ALONE void through_pointer(void) {}
ALONE void handler(int signal) {}
ALONE void uncalled(void) {}

// A checkpoint follows when so much has been written, and some time has passed.
ALONE void work(void) {
	for (int i = 0; i < 40; i++)
		for (int at = 0; at < CHURN; at += 16) churn[at]++;
}

ALONE int main(void) {
	void (*volatile pointer)(void) = through_pointer;
	int random = open("/dev/urandom", O_RDONLY);
	signal(SIGUSR1, handler);
	stored[1] = restored[1] = filled[1] = discarded[1] = before_fork[1] = never[1] = 1;
	for (; round_now < 36; round_now++) {
		work();
		switch (round_now) {
		case 3: case 18: *stored = round_now, rare(), pointer(); break;
		case 6: *restored = 1, *restored = 0; break;
		case 9: if (read(random, (char *)filled, 16) != 16) return 1; break;
		case 12: *discarded = 1, madvise((char *)discarded, PAGE, MADV_DONTNEED); break;
		case 15: raise(SIGUSR1); break;
		case 21:
			*before_fork = 1;
			if (fork() == 0) sleep(2), _exit(0);
		}
	}
}
