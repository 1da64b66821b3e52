// Situations that have made recorders show a wrong past. Usage: history SCENARIO [PATH]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <immintrin.h>
#include <linux/io_uring.h>
#include <math.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#define KEEP __attribute__((noinline, noclone, used))
#define CHECK(condition) ((condition) ? (void)0 : (dprintf(2, "line %d: %s\n", __LINE__, #condition), _exit(99)))
#define RW (PROT_READ | PROT_WRITE)

KEEP void mark(void) { asm volatile(""); }
KEEP void done(void) { asm volatile(""); }

volatile long seen, counter, flag, cells[8];
char source[5000], target[5000];
char *volatile mapped;
static const char *path;

static void *map(size_t size, int prot, int flags, int fd) {
	void *memory = mmap(0, size, prot, fd < 0 ? flags | MAP_ANONYMOUS : flags, fd, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static pthread_t start(void *(*run)(void *), void *arg) {
	pthread_t thread;
	CHECK(pthread_create(&thread, 0, run, arg) == 0);
	return thread;
}

static void reap(pid_t child) {
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void handle(int signal, void (*handler)(int), int flags) {
	CHECK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0) == 0);
}

static void every(long microseconds) {
	setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, 0);
}

static void library(void) {
	mark();
	memset(target, 'x', sizeof target - 1);
	printf("%zu %f\n", strlen(target), sin(counter + 1));
	done();
}

__attribute__((target("rdrnd"))) static void inputs(void) {
	struct timespec now;
	struct timeval day;
	unsigned aux;
	unsigned long long noise = 0;
	for (int i = 0; i < 50; i++) {
		clock_gettime(CLOCK_MONOTONIC, &now);
		gettimeofday(&day, 0);
		if (__builtin_cpu_supports("avx2")) _rdrand64_step(&noise);
		CHECK(getrandom(target, 16, 0) == 16);
		seen += now.tv_nsec + day.tv_usec + time(0) + __rdtsc() + __rdtscp(&aux) + aux + noise + sched_getcpu() + target[3];
		mark();
	}
}

KEEP void copy(void) {
	void *from = source, *to = target;
	size_t size = sizeof source;
	asm volatile(".globl copying; copying: rep movsb" : "+S"(from), "+D"(to), "+c"(size) :: "memory");
}

static void repeats(void) {
	memset(source, 7, sizeof source);
	mark();
	copy();
	done();
}

static void stores(void) {
	mark();
	for (int i = 0; i < 8; i++) cells[i] = i + 1;
	int pipes[2];
	long nine = 9;
	CHECK(pipe(pipes) == 0 && write(pipes[1], &nine, 8) == 8 && read(pipes[0], (void *)&cells[0], 8) == 8);
	done();
}

static void counts(void) {
	for (counter = 0; counter < 3000000; counter++) mark();
	done();
}

// Dirties memory and fills the log, for ever.
static void churn(void) {
	enum { size = 3 << 20 };
	char *memory = malloc(size);
	for (unsigned long x = 1;; counter++) {
		x = x * 6364136223846793005 + 1, memory[(x >> 32) % size]++;
		if (counter % 20000 == 0) CHECK(getrandom(target, sizeof target, 0) > 0);
	}
}

static void loads(void) {
	mark();
	void *handle = dlopen("libz.so.1", RTLD_NOW);
	CHECK(handle);
	mapped = dlsym(handle, "zlibVersion");
	seen = *((const char *(*)(void))mapped)();
	done();
}

// The test changes the file at each mark.
static void file(void) {
	int fd = open(path, O_RDONLY);
	mapped = map(8192, RW, MAP_PRIVATE, fd);
	close(fd);
	mapped[4096] = 'w';
	seen = mapped[0];
	mark();
	seen = mapped[0];
	done();
}

// The test sets seen once there is a checkpoint.
static void unmapped(void) {
	int fd = open(path, O_RDONLY);
	mapped = map(8 << 20, RW, MAP_PRIVATE, fd); // too large to be left out of a checkpoint
	close(fd);
	mapped[4096] = 'w';
	while (!seen) {
		for (int i = 0; i < 1000000; i++) counter++;
		mark();
	}
	seen = mapped[0];
	mark();
	CHECK(munmap((void *)mapped, 8 << 20) == 0 && unlink(path) == 0);
	done();
}

static void own_file(void) {
	mapped = map(4096, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY));
	seen = mapped[0];
	mark();
	CHECK(write(open(path, O_WRONLY), "n", 1) == 1);
	seen = mapped[0];
	done();
}

static void shared(void) {
	volatile long *word = map(4096, RW, MAP_SHARED, -1);
	mapped = (char *)word;
	pid_t child = fork();
	if (child == 0) {
		while (!word[1]) word[0]++;
		_exit(0);
	}
	for (int i = 0; i < 20; i++) {
		for (long last = seen; seen == last;) seen = word[0];
		memcpy(target, mapped, 3000);
		mark();
	}
	word[1] = 1;
	reap(child);
}

static void unknown(void) {
	struct ifreq interfaces[8] = {0};
	struct ifconf list = {sizeof interfaces, {.ifcu_req = interfaces}};
	CHECK(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFCONF, &list) == 0); // writes through a pointer in its argument
	seen = list.ifc_len + interfaces[0].ifr_name[0];
	mark();
	CHECK(!getenv("UV_USE_IO_URING")); // as libuv does, which has another way
	CHECK(syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0}) == -1 && errno == ENOSYS);
	CHECK(syscall(9999) == -1);
}

static jmp_buf back;
static ucontext_t outer, inner;
static void coroutine(void) { for (;;) counter++, mark(), swapcontext(&inner, &outer); }
KEEP void deep(int n) { if (n) deep(n - 1); else mark(), longjmp(back, 1); counter++; }

static void contexts(void) {
	static char stack[1 << 16];
	if (!setjmp(back)) deep(5);
	getcontext(&inner);
	inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	makecontext(&inner, coroutine, 0);
	for (int i = 0; i < 3; i++) swapcontext(&outer, &inner), mark();
}

static void jit(void) {
	unsigned char code[] = {0xb8, 0, 0, 0, 0, 0xc3}; // mov eax, N; ret
	int fd = memfd_create("code", 0);
	CHECK(ftruncate(fd, 4096) == 0);
	unsigned char *both = map(4096, RW | PROT_EXEC, MAP_PRIVATE, -1), *toggled = map(4096, RW, MAP_PRIVATE, -1);
	unsigned char *alias = map(4096, RW, MAP_SHARED, fd), *aliased = map(4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd);
	for (int i = 1; i < 20; i++) {
		code[1] = i;
		memcpy(both, code, sizeof code), memcpy(toggled, code, sizeof code), memcpy(alias, code, sizeof code);
		mprotect(toggled, 4096, PROT_READ | PROT_EXEC);
		CHECK(((int (*)(void))both)() == i && ((int (*)(void))toggled)() == i && ((int (*)(void))aliased)() == i);
		mprotect(toggled, 4096, RW);
		// mov [rip+1], dil; mov eax, 0; ret: it rewrites its own next instruction.
		memcpy(both + 64, "\x40\x88\x3d\1\0\0\0\xb8\0\0\0\0\xc3", 13);
		CHECK(((int (*)(int))(both + 64))(i) == i);
		mark();
	}
}

static sigjmp_buf recover;
static void unprotect(int signal) { mprotect(mapped, 8192, RW), counter++; }
static void bail(int signal) { counter++, siglongjmp(recover, 1); }
KEEP long bottomless(long n) { volatile char room[256]; room[0] = n; return bottomless(n + 1) + room[0]; }

static void faults(void) {
	static char stack[1 << 16];
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
	mapped = map(8192, RW, MAP_PRIVATE, -1);
	mprotect(mapped + 4096, 4096, PROT_NONE);
	handle(SIGSEGV, unprotect, 0);
	void *to = mapped;
	size_t size = 8000;
	asm volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(5) : "memory"); // faults half way
	mark();
	handle(SIGSEGV, bail, SA_ONSTACK), handle(SIGFPE, bail, 0), handle(SIGILL, bail, 0), handle(SIGTRAP, bail, 0);
	if (!sigsetjmp(recover, 1)) ((void (*)(void))mapped)(); // not executable
	if (!sigsetjmp(recover, 1)) seen = 100 / flag;
	if (!sigsetjmp(recover, 1)) __builtin_trap();
	if (!sigsetjmp(recover, 1)) asm volatile("int3");
	if (!sigsetjmp(recover, 1)) bottomless(0);
	mark();
	CHECK(counter == 6 && mapped[7999] == 5);
}

static void count_signal(int signal) { cells[7] += counter + 1; }
static void *write_later(void *fd) { usleep(20000); CHECK(write((long)fd, "x", 1) == 1); return 0; }

static void restarts(void) {
	int pipes[2];
	sigset_t alarm_only, none;
	CHECK(pipe(pipes) == 0);
	handle(SIGALRM, count_signal, 0), every(2000);
	CHECK(read(pipes[0], target, 1) == -1 && errno == EINTR);
	CHECK(poll(&(struct pollfd){pipes[0], POLLIN}, 1, -1) == -1 && errno == EINTR);
	struct timespec left = {0, 20000000};
	while (nanosleep(&left, &left)) mark();
	sigemptyset(&none), sigemptyset(&alarm_only), sigaddset(&alarm_only, SIGALRM);
	sigprocmask(SIG_BLOCK, &alarm_only, 0);
	CHECK(sigsuspend(&none) == -1 && errno == EINTR);
	pthread_t writer = start(write_later, (void *)(long)pipes[1]);
	handle(SIGALRM, count_signal, SA_RESTART);
	sigprocmask(SIG_UNBLOCK, &alarm_only, 0);
	CHECK(read(pipes[0], target, 1) == 1);
	pthread_join(writer, 0);
	every(0), mark();
}

// The recorder's own traps must change neither the mask nor the action.
static void traps(void) {
	sigset_t all, now;
	struct sigaction action;
	sigfillset(&all);
	handle(SIGTRAP, count_signal, 0);
	sigprocmask(SIG_BLOCK, &all, 0);
	raise(SIGTRAP), mark();
	sigprocmask(SIG_UNBLOCK, 0, &now), sigaction(SIGTRAP, 0, &action);
	CHECK(sigismember(&now, SIGTRAP) && action.sa_handler == count_signal && cells[7] == 0);
	sigprocmask(SIG_UNBLOCK, &all, 0);
	CHECK(cells[7] == 1);
	handle(SIGTRAP, SIG_IGN, 0), mark(), raise(SIGTRAP);
	sigaction(SIGTRAP, 0, &action);
	CHECK(action.sa_handler == SIG_IGN);
}

static void children(void) {
	pid_t child = vfork();
	if (child == 0) seen = 42, _exit(0);
	reap(child), mark();
	CHECK(seen == 42);
	CHECK(posix_spawn(&child, "/bin/true", 0, 0, (char *[]){"true", 0}, environ) == 0);
	reap(child), mark();
	CHECK(posix_spawn(&child, "/nonexistent", 0, 0, (char *[]){"none", 0}, environ) == ENOENT);
	CHECK(system("! grep -q backstep /proc/$$/maps") == 0);
	if ((child = fork()) == 0) _exit(system("! grep -q backstep /proc/$PPID/maps"));
	reap(child), mark();
}

static void mappings(void) {
	char *wiped = map(4096, RW, MAP_PRIVATE, -1), *unforked = map(4096, RW, MAP_PRIVATE, -1), *grown = 0;
	madvise(wiped, 4096, MADV_WIPEONFORK), madvise(unforked, 4096, MADV_DONTFORK);
	for (size_t size = 1 << 17; size < 1 << 24; size *= 2) {
		grown = realloc(grown, size);
		memset(grown + size / 2, size >> 17, size / 2);
		madvise((void *)(((long)grown + size / 2) & -4096L), 8192, size & 0x550000 ? MADV_DONTNEED : MADV_FREE);
		for (long i = 0; i < 3000000; i++) wiped[0]++, unforked[0] += 3;
		seen += wiped[0] + unforked[0] + grown[size / 2];
		sbrk(size), sbrk(-size / 2), mark();
	}
}

static void *await_byte(void *fd) {
	CHECK(read((long)fd, target, 1) == 1);
	CHECK(readv((long)fd, (struct iovec[]){{target + 1, 1}, {target + 2, 1}}, 2) == 2);
	return 0;
}
static void *raise_flag(void *arg) { flag = 1; return 0; }
static pthread_mutex_t inherited, robust;
static void *contend(void *arg) {
	for (int i = 0; i < 20; i++) pthread_mutex_lock(&inherited), counter++, sched_yield(), pthread_mutex_unlock(&inherited);
	return 0;
}
static void *die_locked(void *arg) { pthread_mutex_lock(&robust); return 0; }

// Each wait spins on memory that another thread, or the kernel, is to write.
static void spins(void) {
	pthread_t thread = start(raise_flag, 0);
	while (!flag) counter++;
	pthread_join(thread, 0), mark();
	int pipes[2];
	CHECK(pipe(pipes) == 0);
	thread = start(await_byte, (void *)(long)pipes[0]);
	usleep(2000);
	CHECK(write(pipes[1], "a", 1) == 1);
	while (!((volatile char *)target)[0]) counter++;
	CHECK(write(pipes[1], "bc", 2) == 2);
	while (!((volatile char *)target)[2]) counter++;
	pthread_join(thread, 0), mark();
	pthread_mutexattr_t kind;
	pthread_mutexattr_init(&kind), pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT), pthread_mutex_init(&inherited, &kind);
	pthread_mutexattr_init(&kind), pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST), pthread_mutex_init(&robust, &kind);
	thread = start(contend, 0), contend(0), pthread_join(thread, 0);
	pthread_join(start(die_locked, 0), 0);
	CHECK(pthread_mutex_lock(&robust) == EOWNERDEAD);
	mark();
}

static void *race(void *id) {
	for (int i = 0; i < 400; i++) {
		long before = counter;
		for (int j = 0; j < 300; j++) cells[(long)id] += j * 0.5;
		counter = before + 1;
		if (i % 16 == 0) mark(), pthread_kill(pthread_self(), SIGUSR1), getppid();
		if (i % 128 == 0) usleep(100);
	}
	return 0;
}

static void races(void) {
	pthread_t threads[3];
	handle(SIGALRM, count_signal, SA_RESTART), handle(SIGUSR1, count_signal, 0), every(1000);
	for (long i = 0; i < 3; i++) threads[i] = start(race, (void *)i);
	for (long i = 0; i < 3; i++) pthread_join(threads[i], 0);
	every(0), done();
}

// Threads are often switched just at the breakpoint, which follows a call that lets others run.
static void *yield_often(void *arg) {
	for (int i = 0; i < 50; i++) {
		long number = SYS_sched_yield;
		asm volatile("syscall; .globl returning; returning: nop" : "+a"(number) :: "rcx", "r11");
	}
	return 0;
}

static void hits(void) {
	pthread_t threads[3];
	for (long i = 0; i < 3; i++) threads[i] = start(yield_often, 0);
	for (long i = 0; i < 3; i++) pthread_join(threads[i], 0);
	done();
}

// Each thread maps where another has just unmapped, and reads what the kernel has just written for another.
static void *remap_often(void *id) {
	for (long i = 0; i < 300; i++) {
		volatile long *page = map(4096, RW, MAP_PRIVATE, -1);
		*page = i;
		CHECK(getitimer(i % 2 ? ITIMER_REAL : ITIMER_PROF, (void *)target) == 0);
		cells[(long)id] += *page + ((volatile long *)target)[3];
		CHECK(munmap((void *)page, 4096) == 0);
	}
	return 0;
}

static void remaps(void) {
	pthread_t threads[3];
	handle(SIGALRM, count_signal, SA_RESTART), every(999999);
	for (long i = 0; i < 3; i++) threads[i] = start(remap_often, (void *)i);
	for (long i = 0; i < 3; i++) pthread_join(threads[i], 0);
	done();
}

static void *await_flag(void *arg) {
	while (!flag) usleep(1000);
	return 0;
}

// The kernel is busy with this call for longer than others are kept waiting for one that sleeps.
static void populates(void) {
	pthread_t thread = start(await_flag, 0);
	struct timespec from, to;
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	for (size_t size = 1 << 28; size <= 1L << 34; size *= 2) {
		clock_gettime(CLOCK_MONOTONIC, &from);
		munmap(map(size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, -1), size); // takes only page tables
		clock_gettime(CLOCK_MONOTONIC, &to);
		if (to.tv_sec - from.tv_sec + (to.tv_nsec - from.tv_nsec) / 1e9 > 0.4) break;
	}
	flag = 1, pthread_join(thread, 0), done();
}

static void *watch_child(void *arg) {
	for (mark(); !flag; sched_yield()) cells[0] += seen, munmap(map(8192, RW, MAP_PRIVATE, -1), 4096);
	return 0;
}

// Each child lives until the test sends a byte.
static void vforks(void) {
	pthread_t thread = start(watch_child, 0);
	for (int i = 0; i < 3; i++) {
		usleep(1000);
		pid_t child = vfork();
		if (child == 0) seen++, _exit(read(0, target, 1) != 1);
		reap(child);
	}
	flag = 1, pthread_join(thread, 0), done();
}

static void *count_later(void *arg) { usleep(5000), counter++; return 0; }

static void waits(void) {
	pthread_join(start(count_later, 0), 0);
	mark();
	CHECK(read(0, (void *)&flag, 1) == 1);
	done();
}

// Signals keep coming just as the thread is at the breakpoint.
static void pestered(void) {
	handle(SIGALRM, count_signal, 0), every(500);
	for (long calls = atol(path); seen < calls;) seen++, mark();
	every(0), done();
}

static void needles(void) {
	for (counter = 0; counter < 100; counter++) {
		for (long i = 0; i < 4000000; i++) cells[i % 8]++;
		if (counter == 30) flag = getpid();
		mark();
	}
	done();
}

// Checkpoints are paced by time, so no count of turns would get one on every processor.
static void busy(void) {
	for (clock_t until = clock() + CLOCKS_PER_SEC / 4; clock() < until;)
		for (long i = 0; i < 1000000; i++) counter++;
}

// Checkpoints must hold no pipe or lock, and be nobody's children.
static void invisible(void) {
	int pipes[2], fd = open(path, O_RDONLY);
	CHECK(pipe(pipes) == 0 && flock(fd, LOCK_EX) == 0);
	void *view = map(4096, PROT_READ, MAP_PRIVATE, fd);
	handle(SIGCHLD, count_signal, 0);
	CHECK(read(0, target, 1) >= 0);
	busy();
	munmap(view, 4096), close(fd), close(pipes[1]);
	CHECK(read(pipes[0], target, 1) == 0 && flock(open(path, O_RDONLY), LOCK_EX | LOCK_NB) == 0);
	CHECK(waitpid(-1, 0, WNOHANG | __WALL) == -1 && errno == ECHILD && cells[7] == 0);
	done();
}

// Each wait outlasts many signals that a process which is not traced would never be woken by.
static void timeouts(void) {
	sigset_t never;
	int pair[2];
	sigemptyset(&never), sigaddset(&never, SIGUSR2);
	handle(SIGALRM, SIG_IGN, 0), every(2000);
	CHECK(sigtimedwait(&never, 0, &(struct timespec){0, 50000000}) == -1 && errno == EAGAIN);
	CHECK(epoll_wait(epoll_create1(0), (void *)target, 1, 50) == 0);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 50000}, sizeof(struct timeval));
	CHECK(read(pair[0], target, 1) == -1);
	every(0), mark();
}

static void fast_timer(void) {
	handle(SIGALRM, count_signal, 0), every(20);
	for (int i = 0; i < 3000000; i++) counter++;
	every(0), mark();
}

static void check_value(int signal, siginfo_t *info, void *context) { CHECK(info->si_value.sival_int == ++counter); }

// The test detaches in the first handler, with many signals queued.
static void queued(void) {
	sigset_t set;
	sigemptyset(&set), sigaddset(&set, SIGRTMIN);
	sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = check_value, .sa_flags = SA_SIGINFO}, 0);
	sigprocmask(SIG_BLOCK, &set, 0);
	for (int i = 1; i <= 20; i++) sigqueue(getpid(), SIGRTMIN, (union sigval){i});
	sigprocmask(SIG_UNBLOCK, &set, 0);
	CHECK(counter == 20);
}

static void written_elsewhere(void) {
	int fd = open(path, O_RDWR);
	volatile char *writer = map(4096, RW, MAP_SHARED, fd);
	close(fd);
	writer[0] = 0;
	mapped = map(4096, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY));
	for (int i = 0; i < 5; i++) writer[0]++, seen = mapped[0], mark();
}

static void limited(void) {
	setrlimit(RLIMIT_AS, &(struct rlimit){100 << 20, 100 << 20});
	CHECK(malloc(10 << 20));
}

static void smashed(void) { asm volatile("movabs $0x4141414141414141, %rax; push %rax; .globl smashing; smashing: ret"); }

static void sandboxed(void) {
	mark();
	CHECK(prctl(PR_SET_SECCOMP, 1) == 0);
	for (long i = 0; i < 60000000; i++) counter++;
	syscall(SYS_exit, 0);
}

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } scenarios[] = {
	SCENARIO(library), SCENARIO(inputs), SCENARIO(repeats), SCENARIO(stores), SCENARIO(counts), SCENARIO(churn),
	SCENARIO(loads), SCENARIO(file), SCENARIO(own_file), SCENARIO(unmapped), SCENARIO(shared), SCENARIO(unknown), SCENARIO(contexts),
	SCENARIO(jit), SCENARIO(faults), SCENARIO(restarts), SCENARIO(traps), SCENARIO(children), SCENARIO(mappings),
	SCENARIO(spins), SCENARIO(races), SCENARIO(invisible), SCENARIO(sandboxed), SCENARIO(timeouts), SCENARIO(fast_timer),
	SCENARIO(queued), SCENARIO(written_elsewhere), SCENARIO(limited), SCENARIO(hits), SCENARIO(smashed), SCENARIO(remaps),
	SCENARIO(needles), SCENARIO(populates), SCENARIO(vforks), SCENARIO(pestered), SCENARIO(waits),
};

static void *exec_inputs(void *self) { execl(self, self, "inputs", NULL); return 0; }

int main(int argc, char **argv) {
	path = argv[2];
	if (strcmp(argv[1], "execs") == 0) pthread_join(start(exec_inputs, argv[0]), 0);
	for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
		if (strcmp(argv[1], scenarios[i].name) == 0) return scenarios[i].run(), 0;
	return 1;
}
