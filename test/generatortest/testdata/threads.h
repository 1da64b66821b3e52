// Futexes, signals, and what threads do to each other's memory.

#include <dlfcn.h>

static void on_signal(int number) {}

// prepare_signals has a timer end any call of this thread's that waits.
static void prepare_signals(void) {
	sigset_t waited_for;
	sigemptyset(&waited_for);
	sigaddset(&waited_for, SIGUSR2);
	pthread_sigmask(SIG_BLOCK, &waited_for, 0);
	signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN), signal(SIGURG, SIG_IGN);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal}, 0);
	struct sigaction cramped = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
	sigfillset(&cramped.sa_mask); // its stack has no room for another frame
	sigaction(SIGUSR1, &cramped, 0);
	struct sigaction fault = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
	sigaction(SIGSEGV, &fault, 0), sigaction(SIGBUS, &fault, 0);
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid()};
	timer_t timer;
	must(timer_create(CLOCK_MONOTONIC, &event, &timer));
	must(timer_settime(timer, 0, &(struct itimerspec){{0, 50000000}, {0, 50000000}}, 0));
}

static long futex_word(void) {
	int value[2] = {ANY(0, 0, 1, gettid(), gettid() | FUTEX_WAITERS, FUTEX_OWNER_DIED), ANY(-1, -1, 0)};
	return put(pointer() & ANY(-8, -8, -8, -4, -1), value, sizeof value);
}

static void futex_call(void) {
	enum { ROBUST_UNLOCK = 0x200, LIST32 = 0x400, WAKE = 454, WAIT, REQUEUE, WAITV = 449, SIZE32 = 2, NUMA = 4 };
	long second = SIZE32 | ANY(0, FUTEX_PRIVATE_FLAG) | ANY(0, NUMA, NUMA, flags()), past = PUT(struct timespec, 0, 1);
	long waiters[6] = {0, futex_word(), second, 0, futex_word(), second};
	long operation = ANY(below(15), FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_UNLOCK_PI, FUTEX_WAKE_OP);
	operation |= ANY(0, FUTEX_PRIVATE_FLAG) | ANY(0, 0, ROBUST_UNLOCK, ROBUST_UNLOCK | LIST32, flags() & -128);
	switch (below(10)) {
	case 0:
		CALL(WAKE, futex_word(), 0xffffffff, 1, second);
		break;
	case 1:
		CALL(WAIT, futex_word(), 0, 0xffffffff, second, past, CLOCK_MONOTONIC);
		break;
	case 2:
		CALL(REQUEUE, put(pointer(), waiters, sizeof waiters), 0, 1, 1);
		break;
	case 3:
		CALL(WAITV, put(pointer(), waiters, sizeof waiters), 2, 0, past, CLOCK_MONOTONIC);
		break;
	default:
		CALL(SYS_futex, futex_word(), operation, below(2), past ?: roomy(), futex_word(), ANY(-1, FUTEX_OP(FUTEX_OP_ADD, 5, 0, 0)));
	}
}

static unsigned (*vdso_unlock)(unsigned *lock, unsigned owner, void *pending);

static void find_vdso_unlock(void) {
	void *vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
	vdso_unlock = vdso ? dlsym(vdso, "__vdso_futex_robust_list64_try_unlock") : 0;
}

// unlock_in_vdso runs code that the kernel finishes if a signal, or a step, interrupts it.
static void unlock_in_vdso(void) {
	unsigned *lock = (unsigned *)roomy();
	*lock = 7;
	if (vdso_unlock)
		vdso_unlock(lock, ANY(7, 7, 8), (void *)roomy());
}

// hold_and_exit ends a thread that holds robust futexes, on a list that may be odd.
static int hold_and_exit(void *head) {
	long *list = head, entries = list[3], tid = syscall(SYS_gettid);
	for (long i = 0; i < entries; i++)
		*(int *)(list[4] + 8 * i + list[1]) = tid;
	if (list[2])
		*(int *)((list[2] & -2) + list[1]) = tid;
	syscall(SYS_set_robust_list, list, 3 * sizeof *list);
	return 0;
}

static void end_thread(void) {
	enum { LIMIT = 2048, THREAD = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM };
	static __thread long links[2][LIMIT + 4], stack[1024];
	long entries = ANY(1, 3, 3, LIMIT - 1, LIMIT + 2), *last = &links[0][entries - 1];
	long head[5] = {(long)links[0], sizeof links[0], ANY(0, (long)(last + 1), (long)last | 1), entries, (long)links[0]};
	for (long *link = links[0]; link < last; link++)
		*link = (long)(link + 1) | one_in(5);
	*last = ANY((long)head, (long)head, 0, 8, (long)links[0]);
	int tid = clone(hold_and_exit, stack + LENGTH(stack), THREAD | CLONE_PARENT_SETTID | ANY(CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID), head,
			pointer(), 0, pointer());
	while (tid > 0 && syscall(SYS_tgkill, getpid(), tid, 0) == 0)
		usleep(100);
	for (int i = 0; i < LIMIT + 4; i += PAGE / 8)
		show_sum(sum_page((char *)&links[1][i < LIMIT ? i : LIMIT + 4 - PAGE / 8], 0));
}

static void *sleep_long(void *left) {
	if (((long)left & 8) == 0)
		syscall(SYS_nanosleep, &(struct timespec){0, 200000000}, left);
	else
		syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, 200000000}, left);
	return 0;
}

// wake_sleeper reads a sleep's time left as soon as the kernel can have written it.
static void wake_sleeper(void) {
	pthread_t sleeper;
	volatile long *left = (long *)roomy(), sum = 0;
	if (pthread_create(&sleeper, 0, sleep_long, (void *)left))
		return;
	usleep(2000);
	pthread_kill(sleeper, SIGALRM);
	for (int i = 0; i < 200000; i++)
		sum += left[1];
	show_sum(sum);
	pthread_join(sleeper, 0);
}

// signal_at_edge has the kernel build a signal frame on a stack that cannot hold all of it.
static void signal_at_edge(void) {
	enum { SIZE = 4 * PAGE };
	static __thread char stack[SIZE + PAGE];
	char *base = (char *)((long)(stack + PAGE - 1) & -PAGE);
	sigjmp_buf back;
	memset(base, draw(), SIZE);
	sigaltstack(&(stack_t){base, 0, SIZE - PAGE + 64 * below(PAGE / 64)}, 0);
	mprotect(base, SIZE - PAGE, PROT_READ);
	probing = &back;
	if (sigsetjmp(back, 1) == 0)
		raise(SIGUSR1);
	probing = 0;
	mprotect(base, SIZE - PAGE, RW);
	sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, 0);
	show_sum(sum_page(base + SIZE - PAGE, 0));
}
