// -O2: a producer and a consumer run side by side over a ring in shared memory.
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

struct ring { atomic_int head, tail; int parts[8]; };

__attribute__((noipa)) static int parts_of(int order) {
	return order - 40; // BUG
}

int main(void) {
	struct ring *r = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (fork() == 0) { // way
		for (int i = 0; i < 44; i++) { // way
			while (r->head - r->tail == 8) sched_yield();
			r->parts[i % 8] = parts_of(i); // way
			r->head++;
		}
		_exit(0);
	}
	for (volatile int share;; r->tail++) {
		while (r->head == r->tail) sched_yield();
		share = 100 / r->parts[r->tail % 8]; // way
	}
}
