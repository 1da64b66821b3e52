// Linked into every program: sets up the variant that $VARIANT names, before main.
#include "harness.h"

long show(const char *text, long value) {
	int error = errno;
	if (value == -1)
		printf("%s = -1 (%s)\n", text, strerror(error));
	else
		printf("%s = %ld\n", text, value);
	errno = error;
	return value;
}

long must(const char *text, long value) {
	if (value == -1) {
		show(text, value);
		_exit(99);
	}
	return value;
}

void show_bytes(const char *name, const void *bytes, size_t size) {
	uint32_t sum = 0;
	for (size_t i = 0; i < size; i++)
		sum = sum * 31 + ((const unsigned char *)bytes)[i];
	printf("%s: %zu bytes, sum %08x\n", name, size, sum);
}

void reap(pid_t child) {
	int status;
	MUST(RETRY(waitpid(child, &status, __WALL)));
	if (WIFSIGNALED(status))
		printf("the child was ended by signal %d\n", WTERMSIG(status));
	else
		printf("the child exited with %d\n", WEXITSTATUS(status));
}

void nap(int milliseconds) {
	struct timespec until;
	clock_gettime(CLOCK_MONOTONIC, &until);
	long long nanoseconds = until.tv_nsec + milliseconds * 1000000LL;
	until.tv_sec += nanoseconds / 1000000000;
	until.tv_nsec = nanoseconds % 1000000000;
	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
	}
}

void await_sleep(pid_t tid) {
	char path[32];
	snprintf(path, sizeof path, "/proc/%d/stat", tid);
	for (;; nap(1)) {
		char stat[128] = "";
		int file = MUST(open(path, O_RDONLY));
		MUST(read(file, stat, sizeof stat - 1));
		close(file);
		if (strstr(stat, ") S "))
			return;
	}
}

static void ask(char request) {
	if (getenv("ATTACHES")) {
		MUST(RETRY(write(STDIN_FILENO, &request, 1)));
		MUST(RETRY(read(STDIN_FILENO, &request, 1)));
	}
}

void attach_now(void) { ask('a'); }
void detach_now(void) { ask('d'); }

static void *wake_often(void *unused) {
	for (;;)
		nap(1);
	return unused;
}

// The thread takes none of the program's signals.
static void start_thread(void) {
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	pthread_t thread;
	pthread_create(&thread, NULL, wake_often, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

static void start_storm(int signal, long nanoseconds) {
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
	struct itimerspec period = {.it_value.tv_nsec = nanoseconds / 8, .it_interval.tv_nsec = nanoseconds};
	timer_t timer;
	MUST(timer_create(CLOCK_MONOTONIC, &event, &timer));
	MUST(timer_settime(timer, 0, &period, NULL));
}

static void count_signal(int signal) {
	static volatile sig_atomic_t count;
	count += signal;
}

__attribute__((constructor)) static void start_variant(void) {
	// Standard error is left to backstep's own messages.
	dup2(STDOUT_FILENO, STDERR_FILENO);
	setvbuf(stdout, NULL, _IOLBF, 0);
	const char *variant = getenv("VARIANT") ?: "";
	if (strstr(variant, "thread"))
		start_thread();
	if (strstr(variant, "ignored") || strstr(variant, "handled"))
		start_storm(SIGWINCH, 2000000);
	if (strstr(variant, "handled")) {
		MUST(sigaction(SIGURG, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL));
		start_storm(SIGURG, 3000000);
	}
}
