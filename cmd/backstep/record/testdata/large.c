// Does much of what argv[1] names, and marks a sum of what it saw.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long total;
static pthread_barrier_t barrier;

__attribute__((noipa)) void mark(long n) { printf("sum %ld\n", n), fflush(stdout); }

static long sum(const unsigned char *bytes, long size) {
	long sum = 0;
	for (long i = 0; i < size; i += 509) sum = (sum * 3 + bytes[i]) % 1000003;
	return sum;
}

static void *meet(void *unused) {
	for (int i = 0; i < 3; i++) pthread_barrier_wait(&barrier), __sync_fetch_and_add(&total, 1);
	if (unused) pause();
	return 0;
}

int main(int argc, char **argv) {
	long n = atol(argv[2]);
	int fd = open(argv[3] ?: "", O_RDONLY);
	if (!strcmp(argv[1], "read")) { // n bytes of the file argv[3], by one call and then in pieces by another
		unsigned char *bytes = malloc(n);
		read(fd, bytes, n);
		mark(sum(bytes, n));
		preadv(fd, (struct iovec[]){{bytes + 9, 3}, {bytes + n / 2, n / 2}, {bytes + 99, n / 3}}, 3, 1);
		mark(sum(bytes, n));
	} else if (!strcmp(argv[1], "copies")) { // maps each of the files, which have n bytes
		for (int i = 3; i < argc; i++) mark(sum(mmap(0, n, PROT_READ, MAP_PRIVATE, open(argv[i], O_RDONLY), 0), n));
	} else if (!strcmp(argv[1], "forks")) { // with n bytes of the file in memory
		unsigned char *bytes = malloc(n);
		read(fd, bytes, n);
		for (int i = 0; i < 3; i++) {
			bytes[i * 509] += 1;
			if (!fork()) return mark(sum(bytes, n)), 0;
			wait(0);
		}
	} else if (!strcmp(argv[1], "mappings")) { // which a child inherits
		char *pages = mmap(0, n * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		for (long i = 0; i < n; i += 2) pages[i * 4096] = 1, mprotect(pages + i * 4096, 4096, PROT_READ);
		if (fork()) return wait(0) < 0;
		for (long i = 0; i < n; i++) total += pages[i * 4096];
		mark(total);
	} else { // threads, of which all but the first may end by "exec" or "kill" in argv[3]
		pthread_t threads[n];
		pthread_attr_t small;
		pthread_attr_init(&small);
		pthread_attr_setstacksize(&small, 1 << 16);
		pthread_barrier_init(&barrier, 0, n);
		for (long i = 0; i < n; i++) pthread_create(&threads[i], &small, meet, i ? argv[3] : 0);
		for (long i = 0; i < (argv[3] ? 1 : n); i++) pthread_join(threads[i], 0);
		if (argv[3] && !strcmp(argv[3], "exec")) execl(argv[0], argv[0], "threads", "1", NULL);
		if (argv[3]) raise(SIGKILL);
		mark(total);
	}
}
