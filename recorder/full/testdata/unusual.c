// Unusual things to ask of Linux, across which a history goes on. Usage: unusual SCENARIO
// Each scenario checks that it gets what it would natively. Status 77 says that this machine cannot run it.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (dprintf(2, "line %d: %s (%m)\n", __LINE__, #condition), _exit(99)))
#define NEED(condition) ((condition) ? (void)0 : _exit(77))
#define COUNT(array) (sizeof array / sizeof *array)
enum { PAGE = 4096, HUGE = 2 << 20, RW = PROT_READ | PROT_WRITE };

__attribute__((noinline, noclone, used)) void mark(void) { asm volatile("" ::: "memory"); }

volatile long seen, counter;
static char *program;
static int pipes[2];

// rest lasts long enough for a checkpoint to follow.
static void rest(void) {
	mark();
	poll(NULL, 0, 70);
	syscall(SYS_sysfs, 3); // its effects are found by comparing memory
	mark();
}

static char *map(size_t size, int prot, int flags) {
	char *memory = mmap(NULL, size, prot, flags | MAP_ANONYMOUS | (flags & MAP_SHARED ? 0 : MAP_PRIVATE), -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static pthread_t start(void *(*function)(void *)) {
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, function, NULL) == 0);
	return thread;
}

static int status_of(pid_t child) {
	int status;
	CHECK(waitpid(child, &status, __WALL) == child);
	return status;
}

static sigjmp_buf escape;
static void leave(int signal) { siglongjmp(escape, signal); }
static void count(int signal) { counter++; }

static void grows_down(void) {
	char *stack = map(16 * PAGE, RW, MAP_GROWSDOWN | MAP_STACK);
	for (int i = 0; i < 8; i++)
		stack[-i * PAGE] = i + 1;
	char *neighbour = map(64 << 20, RW, 0);
	*neighbour = 1;
	rest();
	CHECK(munmap(neighbour, 64 << 20) == 0);
	for (int i = 8; i < 600; i++)
		stack[-i * PAGE] = i + 1;
	CHECK(getcwd(stack - 599 * PAGE, 2 * PAGE) && mprotect(stack, PAGE, PROT_READ | PROT_GROWSDOWN) == 0);
	rest();
	CHECK(stack[-7 * PAGE] == 8);
}

// It takes both of two huge pages, so there is none for a copy.
static void huge_pages(void) {
	char *huge = mmap(NULL, HUGE + 1, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	NEED(huge != MAP_FAILED);
	huge[0] = 1, huge[2 * HUGE - 1] = 2;
	rest();
	huge[0]++, huge[2 * HUGE - 1]++;
	rest();
	CHECK(madvise(huge, HUGE + PAGE, MADV_DONTNEED) == 0);
	mark();
	CHECK(huge[0] == 0 && huge[2 * HUGE - 1] == 3 && munmap(huge, 2 * HUGE) == 0);
}

// This needs no pool of them.
static void huge_reservation(void) {
	char *huge = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE, -1, 0);
	NEED(huge != MAP_FAILED);
	rest();
	CHECK(mprotect(huge, HUGE, PROT_READ) == 0 && munmap(huge, HUGE) == 0);
}

static void remaps(void) {
	char *first = map(2 * PAGE, RW, 0);
	first[PAGE] = 1;
	mark();
	char *second = mremap(first, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	CHECK(second != MAP_FAILED && first[PAGE] == 0 && second[PAGE] == 1);
	first[0] = 2;
	char *shared = map(PAGE, RW, MAP_SHARED), *alias = mremap(shared, 0, PAGE, MREMAP_MAYMOVE);
	*shared = 3;
	seen = *alias;
	rest();
	CHECK(seen == 3);
	// Since Linux 6.13 a process can discard its own pages in this way.
	if (syscall(SYS_process_madvise, syscall(SYS_pidfd_open, getpid(), 0), &(struct iovec){first, PAGE}, 1, MADV_DONTNEED, 0) == PAGE)
		CHECK(first[0] == 0);
}

static void readable_code(void) {
	static const char five[] = {0xb8, 5, 0, 0, 0, 0xc3};
	char *old = map(PAGE, RW, 0);
	NEED(personality(personality(-1) | READ_IMPLIES_EXEC) != -1);
	CHECK(mprotect(old, PAGE, RW) == 0);
	char *places[] = {old, map(PAGE, RW, 0), (char *)sbrk(2 * PAGE) + PAGE};
	for (int i = 0; i < 3; i++)
		seen += ((int (*)(void))memcpy(places[i], five, sizeof five))();
	rest();
	CHECK(seen == 15);
}

static long locked_kib(void) {
	static char text[4096];
	CHECK(read(open("/proc/self/status", O_RDONLY), text, sizeof text - 1) > 0);
	return atol(strstr(text, "VmLck:") + 6);
}

static void locks(void) {
	NEED(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, 8 << 20}) == 0);
	CHECK(geteuid() != 0 || seteuid(65534) == 0);
	char *big = map(16 << 20, RW, 0);
	CHECK(mlockall(MCL_CURRENT) == -1 && errno == ENOMEM && locked_kib() == 0 && munmap(big, 16 << 20) == 0);
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
	long before = locked_kib();
	raise(SIGURG); // where a test begins to record
	*map(16 * PAGE, RW, 0) = 1;
	CHECK(before > 0 && locked_kib() == before + 64);
	rest();
}

static void vfork_maps(void) {
	static char *volatile fresh, *volatile heap, *volatile file;
	char *old = map(4 * PAGE, RW, 0);
	memset(old, 1, 4 * PAGE);
	rest();
	pid_t child = vfork();
	if (child == 0) {
		fresh = map(2 * PAGE, RW, 0), heap = sbrk(2 * PAGE), file = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(program, O_RDONLY), 0);
		fresh[0] = old[0] = heap[PAGE] = 2;
		mprotect(fresh, PAGE, PROT_READ), mprotect(old, PAGE, PROT_READ);
		munmap(old + PAGE, PAGE), madvise(old + 2 * PAGE, PAGE, MADV_DONTNEED);
		_exit(0);
	}
	CHECK(status_of(child) == 0 && fresh[0] == 2 && old[0] == 2 && heap[PAGE] == 2 && old[2 * PAGE] == 0 && file[1] == 'E');
	*(char *)sbrk(PAGE) = 1;
	mark();
	CHECK(heap[PAGE] == 2);
}

// Nothing that the child does here shows in the mappings, or in which pages the parent has to itself.
static void vfork_hides(void) {
	char *area = map(4 * PAGE, RW, 0);
	memset(area, 1, 4 * PAGE);
	CHECK(pipe(pipes) == 0 && mprotect(area + 3 * PAGE, PAGE, PROT_READ) == 0);
	pid_t child = vfork();
	if (child == 0) {
		madvise(area, PAGE, MADV_DONTNEED), mmap(area + PAGE, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		area[2 * PAGE] = 2 + area[0] + area[PAGE];
		mprotect(area + 3 * PAGE, PAGE, RW), area[3 * PAGE] = 3, mprotect(area + 3 * PAGE, PAGE, PROT_READ);
		if (syscall(SYS_fork) == 0)
			close(pipes[1]), _exit(read(pipes[0], area, 1));
		_exit(0);
	}
	CHECK(status_of(child) == 0);
	mark();
	CHECK(area[0] == 0 && area[PAGE] == 0 && area[2 * PAGE] == 2 && area[3 * PAGE] == 3);
}

// The same discard, in a program that is too large to compare whole.
static void vfork_discards(void) {
	char *area = memset(map(34 << 20, RW, 0), 1, 34 << 20);
	pid_t child = vfork();
	if (child == 0)
		madvise(area, PAGE, MADV_DONTNEED), _exit(*(volatile char *)area);
	CHECK(status_of(child) == 0 && munmap(area + PAGE, (34 << 20) - PAGE) == 0 && *(volatile char *)area == 0);
}

static void *tick(void *unused) {
	for (;; usleep(20000))
		counter += 1 + seen;
}

static void vfork_sleeps(void) {
	start(tick);
	rest();
	pid_t child = vfork();
	if (child == 0) {
		seen = 1;
		usleep(400000);
		seen = 2;
		_exit(0);
	}
	CHECK(status_of(child) == 0 && seen == 2);
}

static void *wake_child(void *unused) {
	usleep(400000);
	seen++;
	poll(NULL, 0, 70);
	CHECK(write(pipes[1], "x", 1) == 1);
	return NULL;
}

static void vfork_needs_thread(void) {
	CHECK(pipe(pipes) == 0);
	pthread_t thread = start(wake_child);
	pid_t child = vfork();
	if (child == 0) {
		seen = 1;
		int got = read(pipes[0], (void *)&counter, 1);
		seen -= 2;
		_exit(got);
	}
	CHECK(WEXITSTATUS(status_of(child)) == 1 && pthread_join(thread, NULL) == 0 && seen == 0);
}

static void *spin(void *unused) {
	while (!seen)
		poll(NULL, 0, 0);
	mark();
	while (seen == 1)
		counter++;
	return NULL;
}

// The child runs natively, and wakes while the thread is running.
static void vfork_races(void) {
	pthread_t thread = start(spin);
	pid_t child = vfork();
	if (child == 0) {
		seen = 1;
		poll(NULL, 0, 500);
		seen = 2;
		_exit(0);
	}
	CHECK(status_of(child) == 0 && pthread_join(thread, NULL) == 0);
}

// Whether or not the kernel agrees, nothing says what the call does.
static void breaks_history(void) {
	rest();
	unsigned size;
	NEED(prctl(PR_SET_MM, PR_SET_MM_MAP_SIZE, &size, 0, 0) == 0);
	seen = size;
	rest();
}

static void stops_recording(void) {
	unsigned long context = 0;
	rest();
	seen = 1;
	mark();
	NEED(syscall(SYS_io_setup, 1, &context) == 0);
	seen = 2;
	mark();
	signal(SIGUSR1, count);
	raise(SIGUSR1);
	CHECK(counter == 1 && execl(program, program, "remaps", NULL) == 0);
}

static pid_t cleared;

static pid_t share_with(int (*function)(void *), int flags) {
	pid_t child = clone(function, map(16 * PAGE, RW, 0) + 16 * PAGE, CLONE_VM | CLONE_CHILD_CLEARTID | flags, NULL, NULL, NULL, &cleared);
	CHECK(child > 0);
	return child;
}

static int answers(void *unused) {
	while (seen != 1)
		counter++;
	rest();
	seen = (long)map(PAGE, RW, 0);
	_exit(5);
}

static int idles(void *unused) {
	for (;; poll(NULL, 0, 1))
		counter++;
}

static int execs(void *unused) { return execl("/bin/sh", "sh", "-c", "exit 6", NULL); }

static void shares_memory(void) {
	pid_t child = share_with(answers, SIGCHLD);
	seen = 1;
	CHECK(WEXITSTATUS(status_of(child)) == 5 && *(char *)seen == 0);
	for (const int *signal = (const int[]){SIGKILL, SIGTERM, 0}; *signal; signal++) {
		cleared = 1, child = share_with(idles, 0);
		poll(NULL, 0, 5);
		CHECK(kill(child, *signal) == 0 && WTERMSIG(status_of(child)) == *signal && cleared == 0);
		mark();
	}
	cleared = 1;
	CHECK(WEXITSTATUS(status_of(share_with(execs, SIGCHLD))) == 6 && cleared == 0 && waitpid(-1, NULL, __WALL | WNOHANG) == -1);
	rest();
}

static struct robust_list_head held;
static struct { struct robust_list link; volatile int word; } lock;

static int holds_lock(void *unused) {
	held = (struct robust_list_head){.list = {&lock.link}, .futex_offset = sizeof lock.link};
	lock.link.next = &held.list, lock.word = syscall(SYS_set_tid_address, &counter);
	CHECK(syscall(SYS_set_robust_list, &held, sizeof held) == 0);
	seen = 1;
	while (seen != 2)
		poll(NULL, 0, 1);
	return execs(NULL);
}

static void sharer_holds_lock(void) {
	for (const int *signal = (const int[]){SIGKILL, SIGTERM, 0, -1}; *signal >= 0; signal++) {
		seen = 0, counter = 1;
		pid_t child = share_with(holds_lock, SIGCHLD);
		while (!seen)
			poll(NULL, 0, 1);
		seen = *signal ? 1 : 2;
		CHECK(kill(child, *signal) == 0 && status_of(child) != 0 && counter == 0 && lock.word == FUTEX_OWNER_DIED);
		mark();
	}
}

static int outlives(void *unused) {
	close(pipes[1]);
	seen = 1;
	CHECK(read(pipes[0], (void *)&seen, 1) == 0);
	return write(1, "outlived", 8) != 8;
}

static void leaves_sharer(void) {
	CHECK(pipe(pipes) == 0);
	share_with(outlives, SIGCHLD);
	while (!seen)
		poll(NULL, 0, 5);
}

static void new_namespaces(void) {
	NEED(unshare(CLONE_NEWPID | CLONE_NEWTIME) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0);
	seen = 1;
	rest();
	pid_t child = fork();
	if (child == 0)
		_exit(getpid());
	seen = WEXITSTATUS(status_of(child));
	rest();
	CHECK(seen == 1);
}

static long int80(long number, long a, long b, long c) {
	register long kept asm("r11") = 7;
	asm volatile("int $0x80" : "+a"(number), "+c"(b), "+r"(kept) : "b"(a), "d"(c) : "memory");
	CHECK(kept == 7);
	return number;
}

static void *write_later(void *unused) {
	usleep(20000);
	CHECK(write(pipes[1], "late", 4) == 4);
	return NULL;
}

static void i386_calls(void) {
	enum { FORK = 2, READ = 3, WRITE = 4, TIME = 13, GETPID = 20, PAUSE = 29, OLD_MMAP = 90, MUNMAP = 91, EXIT_GROUP = 252 };
	static char text[8];
	static int now, request[] = {0, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0};
	signal(SIGSEGV, leave);
	NEED(!sigsetjmp(escape, 1));
	CHECK(int80(GETPID, 0, 0, 0) == getpid() && int80(TIME, (long)&now, 0, 0) == now && pipe(pipes) == 0);
	char *low = (char *)(int80(OLD_MMAP, (long)request, 0, 0) & 0xffffffff);
	strcpy(low, "low");
	CHECK(int80(WRITE, pipes[1], (long)low, 4) == 4 && int80(READ, pipes[0], (long)text, 8) == 4 && !strcmp(text, "low"));
	rest();
	CHECK(int80(MUNMAP, (long)low, PAGE, 0) == 0);
	pid_t child = int80(FORK, 0, 0, 0);
	if (child == 0)
		int80(EXIT_GROUP, 3, 0, 0);
	CHECK(WEXITSTATUS(status_of(child)) == 3);
	signal(SIGALRM, count);
	ualarm(5000, 5000);
	CHECK(int80(PAUSE, 0, 0, 0) == -EINTR);
	start(write_later);
	CHECK(int80(READ, pipes[0], (long)text, 8) == 4 && !strcmp(text, "late"));
	ualarm(0, 0);
	mark();
	int80(EXIT_GROUP, 0, 0, 0);
}

static void vsyscalls(void) {
	long (*now)(void *, void *) = (void *)0xffffffffff600000, (*seconds)(void *) = (void *)0xffffffffff600400;
	static struct timeval value;
	signal(SIGSEGV, leave);
	NEED(!sigsetjmp(escape, 1));
	for (int i = 0; i < 3; i++)
		CHECK(now(&value, NULL) == 0 && seconds((void *)&seen) == seen && labs(seen - value.tv_sec) < 100);
	rest();
	if (!sigsetjmp(escape, 1))
		CHECK(seconds((void *)8) && false);
}

static void gives_pages(void) {
	char *page = map(PAGE, RW, 0), local[2] = "a", got[2];
	*page = 'a';
	rest();
	CHECK(pipe(pipes) == 0 && vmsplice(pipes[1], (struct iovec[]){{page, 1}, {local, 1}}, 2, 0) == 2);
	rest();
	*page = 'b', *(volatile char *)local = 'c';
	CHECK(vmsplice(pipes[0], &(struct iovec){got, 2}, 1, 0) == 2 && got[0] == 'b' && got[1] == 'c');
	rest();
}

static void splices_under_timer(void) {
	char got[4];
	CHECK(pipe(pipes) == 0);
	rest();
	signal(SIGALRM, count);
	ualarm(20, 20);
	for (int i = 0; i < 20; i++)
		CHECK(write(pipes[1], "data", 4) == 4 && vmsplice(pipes[0], &(struct iovec){got, 4}, 1, 0) == 4 && got[3] == 'a');
	ualarm(0, 0);
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET, SECCOMP_RET_##action)
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), RETURN(action)
#define INSTALL(rules, flags) (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){COUNT(rules), rules}))

static void emulate(int signal, siginfo_t *info, void *context) {
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	CHECK(info->si_call_addr == (void *)registers[REG_RIP] && info->si_errno == 9);
	registers[REG_RAX] = 1000 + info->si_syscall;
}

// All but a few calls kill, and so does one from where the recorder keeps its code.
static void sandbox(void) {
	struct sock_filter rules[] = {
		LOAD(nr), ON(getuid, ERRNO | EACCES), ON(getgid, TRAP | 9), ON(getppid, TRACE), ON(getpid, LOG), ON(sched_yield, KILL_THREAD),
		ON(poll, ALLOW), ON(exit_group, ALLOW), ON(rt_sigreturn, ALLOW), ON(write, ALLOW), ON(sysfs, ALLOW), ON(futex, ALLOW), ON(nanosleep, ALLOW),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_read, 1, 0), RETURN(KILL_PROCESS),
		LOAD(args[1]), BPF_JUMP(BPF_JMP | BPF_JEQ, (unsigned)(long)&seen, 1, 0), RETURN(KILL_PROCESS),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 12), BPF_STMT(BPF_ALU | BPF_RSH, 4), BPF_JUMP(BPF_JMP | BPF_JEQ, 0x7e9, 0, 1), RETURN(KILL_PROCESS),
		RETURN(ALLOW),
	};
	sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
	CHECK(INSTALL(rules, SECCOMP_FILTER_FLAG_TSYNC) == 0);
}

static void *forbidden_yield(void *unused) {
	while (!counter)
		poll(NULL, 0, 1);
	sched_yield();
	CHECK(false);
}

static void filters(void) {
	struct timespec now;
	CHECK(pipe(pipes) == 0);
	signal(SIGWINCH, SIG_IGN);
	timer_t timer;
	CHECK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGWINCH}, &timer) == 0);
	timer_settime(timer, 0, &(struct itimerspec){{0, 30000000}, {0, 30000000}}, NULL);
	pthread_t thread = start(forbidden_yield);
	poll(NULL, 0, 20);
	sandbox();
	rest();
	CHECK(syscall(SYS_nanosleep, &(struct timespec){0, 40000000}, NULL) == 0);
	CHECK(syscall(SYS_getuid) == -1 && errno == EACCES && syscall(SYS_getppid) == -1 && errno == ENOSYS && getpid() > 0);
	for (int i = 0; i < 3; i++)
		CHECK(syscall(SYS_getgid) == 1000 + SYS_getgid && clock_gettime(CLOCK_MONOTONIC_COARSE, &now) == 0);
	CHECK(write(pipes[1], "x", 1) == 1 && read(pipes[0], (void *)&seen, 1) == 1 && seen == 'x');
	counter = 1;
	CHECK(pthread_join(thread, NULL) == 0);
	rest();
}

static void *writes_when_told(void *unused) {
	seen = 1;
	while (!counter) {} // after any stop, Linux resumes a timed wait by restart_syscall, which the filter forbids
	CHECK(write(pipes[1], "x", 1) == 1);
	for (;;)
		poll(NULL, 0, -1);
}

// The recorder moves the buffer of this read, which the filter would refuse.
static void waits_in_sandbox(void) {
	CHECK(pipe(pipes) == 0);
	start(writes_when_told);
	while (!seen)
		poll(NULL, 0, 1);
	sandbox();
	mark();
	CHECK(read(pipes[0], (void *)&seen, 1) == 1 && seen == 'x' && syscall(SYS_getuid) == -1 && errno == EACCES);
}

static struct sock_filter against_recording[] = {
	LOAD(nr), ON(memfd_create, KILL_PROCESS), ON(clone, KILL_PROCESS), ON(madvise, KILL_PROCESS), ON(getuid, ERRNO | EACCES), RETURN(ALLOW),
};

static void filters_and_execs(void) {
	CHECK(INSTALL(against_recording, 0) == 0);
	CHECK(execl(program, program, "filtered", NULL) == 0);
}

static void filtered(void) {
	rest();
	pid_t child = syscall(SYS_fork);
	if (child == 0)
		syscall(SYS_exit, syscall(SYS_getuid) != -1);
	CHECK(syscall(SYS_getuid) == -1 && status_of(child) == 0);
}

static void killed_by_filter(void) {
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	CHECK(INSTALL(against_recording, 0) == 0);
	rest();
	memfd_create("", 0);
}

static void strict(void) {
	CHECK(pipe(pipes) == 0);
	NEED(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
	for (int i = 0; i < 3; i++, mark())
		CHECK(write(pipes[1], "x", 1) == 1 && read(pipes[0], (void *)&seen, 1) == 1);
	syscall(SYS_exit, 0);
}

static void *supervise(void *unused) {
	struct seccomp_notif request = {0};
	CHECK(read(pipes[0], &pipes[1], sizeof(int)) > 0 && ioctl(pipes[1], SECCOMP_IOCTL_NOTIF_RECV, &request) == 0);
	CHECK(ioctl(pipes[1], SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){.id = request.id, .val = 1234}) == 0);
	return NULL;
}

static void notifies(void) {
	struct sock_filter rules[] = {LOAD(nr), ON(getuid, USER_NOTIF), RETURN(ALLOW)};
	CHECK(pipe(pipes) == 0);
	pthread_t thread = start(supervise);
	int listener = INSTALL(rules, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	NEED(listener >= 0);
	rest();
	CHECK(write(pipes[1], &listener, sizeof listener) > 0);
	poll(NULL, 0, 20);
	CHECK(syscall(SYS_getuid) == 1234 && pthread_join(thread, NULL) == 0);
}

// The supervisor only says that the second filter has been installed.
static void feigns_filter(void) {
	struct sock_filter asks[] = {LOAD(nr), ON(seccomp, USER_NOTIF), RETURN(ALLOW)};
	struct sock_filter denies[] = {LOAD(nr), ON(uname, ERRNO), RETURN(ALLOW)};
	CHECK(pipe(pipes) == 0);
	pthread_t thread = start(supervise);
	int listener = INSTALL(asks, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	NEED(listener >= 0);
	CHECK(write(pipes[1], &listener, sizeof listener) > 0);
	CHECK(INSTALL(denies, SECCOMP_FILTER_FLAG_TSYNC) == 1234 && pthread_join(thread, NULL) == 0);
}

#define SCENARIO(name) {#name, name}

int main(int argc, char **argv) {
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		SCENARIO(grows_down), SCENARIO(huge_pages), SCENARIO(huge_reservation), SCENARIO(remaps), SCENARIO(readable_code), SCENARIO(locks),
		SCENARIO(vfork_maps), SCENARIO(vfork_sleeps), SCENARIO(new_namespaces), SCENARIO(i386_calls), SCENARIO(vsyscalls),
		SCENARIO(gives_pages), SCENARIO(splices_under_timer), SCENARIO(filters), SCENARIO(filters_and_execs), SCENARIO(filtered),
		SCENARIO(killed_by_filter), SCENARIO(strict), SCENARIO(notifies), SCENARIO(shares_memory), SCENARIO(leaves_sharer),
		SCENARIO(vfork_needs_thread), SCENARIO(vfork_races), SCENARIO(breaks_history), SCENARIO(stops_recording),
		SCENARIO(vfork_hides), SCENARIO(vfork_discards), SCENARIO(sharer_holds_lock), SCENARIO(waits_in_sandbox), SCENARIO(feigns_filter),
	};
	program = argv[0];
	mark();
	for (size_t i = 0; i < COUNT(scenarios); i++) {
		if (strcmp(argv[1], scenarios[i].name) == 0) {
			scenarios[i].run();
			mark();
			return 0;
		}
	}
	return 2;
}
