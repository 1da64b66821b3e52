// Two processes work hard in anonymous shared memory, by turns. Half-way, the scenario disturbs them.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))
enum { SLOTS = 4096, ROUNDS = 60 };

struct shared {
	volatile unsigned slots[SLOTS];
	volatile int turn, flag;
	pthread_mutex_t robust;
	char gap[8192];
	volatile int far;
} *shared;

__attribute__((noipa)) void mark(int round) {}
__attribute__((noipa)) void set_flag(int value) { shared->flag = value; }

static void work(int round) {
	for (int i = 0; i < 16 * SLOTS; i++) shared->slots[i % SLOTS] += shared->slots[(i * 7 + round) % SLOTS] + 1;
}

static void *add_one(void *unused) { return shared->slots[1]++, NULL; }

// The child does this in its turn.
static void disturb(const char *how) {
	int ends[2];
	pthread_t thread;
	if (!strcmp(how, "read")) {
		CHECK(pipe(ends) == 0 && write(ends[1], "data", 4) == 4 && read(ends[0], (void *)shared->slots, 4) == 4);
	} else if (!strcmp(how, "fork")) {
		if (fork() == 0) add_one(NULL), _exit(0);
		wait(NULL);
	} else if (!strcmp(how, "thread")) {
		CHECK(pthread_create(&thread, NULL, add_one, NULL) == 0 && pthread_join(thread, NULL) == 0);
	} else if (!strcmp(how, "remove")) {
		CHECK(madvise(shared, 4096, MADV_REMOVE) == 0);
	} else if (!strcmp(how, "unrecordable")) {
		asm volatile("mov %%cs, %%eax; sub $128, %%rsp; push %%rax; lea 1f(%%rip), %%rax; push %%rax; lretq; 1: add $128, %%rsp" ::: "rax", "cc");
	} else if (!strcmp(how, "robust")) {
		CHECK(pthread_mutex_lock(&shared->robust) == 0);
	}
}

int main(int argc, char **argv) {
	int to_child[2], to_parent[2], spins = !strcmp(argv[1], "spin");
	pthread_mutexattr_t kind;
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
	CHECK(pthread_mutex_init(&shared->robust, &kind) == 0 && pipe(to_child) == 0 && pipe(to_parent) == 0);
	pid_t child = fork();
	int in = child ? to_parent[0] : to_child[0], out = child ? to_child[1] : to_parent[1];
	char token = 0;
	for (int round = child != 0; round < ROUNDS; round += 2) {
		while (spins && round > 40 && shared->turn != round) {}
		CHECK(round == 0 || read(in, &token, 1) == 1);
		mark(round);
		work(round);
		if (round == 20) shared->far = 42;
		if (round == 20 || round == 24) set_flag(round);
		if (round == 30) disturb(argv[1]);
		shared->turn = round + 1;
		CHECK(write(out, &token, 1) == 1);
	}
	if (!child) {
		CHECK(read(in, &token, 1) == 1 && read(in, &token, 1) == 1);
		for (;;) work(0);
	}
	unsigned result = shared->slots[0] + shared->slots[SLOTS - 1];
	CHECK(write(out, &token, 1) == 1);
	work(0);
	// The child is running, and must not keep us from it when it is stopped or killed.
	int status;
	CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	work(1);
	CHECK(kill(child, SIGCONT) == 0 && kill(child, SIGKILL) == 0);
	CHECK(pthread_mutex_lock(&shared->robust) == (strcmp(argv[1], "robust") ? 0 : EOWNERDEAD));
	work(2);
	CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
	printf("result %u\n", result);
}
