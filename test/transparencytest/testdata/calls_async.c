// Signals and events that the kernel makes of I/O and of deaths.
// variants: plain thread
// modes: record trace stub-recording
#include "harness/harness.h"
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

static volatile int ready;
static void note(int signal, siginfo_t *info, void *context) { ready = info->si_fd; }

static int faults;
static void *serve(void *page) {
	struct uffd_msg message;
	static char contents[4096] = "served";
	MUST(read(faults, &message, sizeof message));
	ioctl(faults, UFFDIO_COPY, &(struct uffdio_copy){(uintptr_t)page, (uintptr_t)contents, 4096});
	return NULL;
}

int main(void) {
	int ends[2];
	MUST(pipe(ends));
	sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = note, .sa_flags = SA_SIGINFO}, NULL);
	SHOW(fcntl(ends[0], F_SETOWN, getpid()) + fcntl(ends[0], F_SETSIG, SIGRTMIN) + fcntl(ends[0], F_SETFL, O_ASYNC));
	MUST(write(ends[1], "x", 1));
	SHOW(ready);

	SHOW(mlockall(MCL_FUTURE | MCL_ONFAULT));
	SHOW(munlockall());
	SHOW(mmap(NULL, 1UL << 46, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED);
	SHOW(close_range(3, ~0U, 0));

	faults = SHOW(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
	if (faults < 0)
		return 0;
	char *page = (char *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	SHOW(ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
	SHOW(ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){{(uintptr_t)page, 4096}, UFFDIO_REGISTER_MODE_MISSING}));
	pthread_t thread;
	pthread_create(&thread, NULL, serve, page);
	puts(page);
	return 0;
}
