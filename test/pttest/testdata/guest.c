/* Runs in the guest. The test holds it at await_request, and writes to `request` through QEMU's debug port. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WORK, READ_KALLSYMS, READ_KCORE };
enum { PAGE = 4096 };

volatile struct {
    int64_t what, offset, size, result;
} request;
char buffer[1 << 20];

static int self, disk, to_child[2], to_parent[2];

static long check(long result, const char *what) {
    if (result < 0)
        err(1, "%s", what);
    return result;
}

__attribute__((noipa)) void await_request(void) {}

static void on_signal(int number) { (void)number; }

/* pages are two that have never been touched. */
__attribute__((noipa)) void work(char *pages) {
    pages[0] = 1;                                      /* a page fault in user mode */
    check(write(disk, pages, 512), "disk");            /* into a module */
    check(write(to_child[1], pages + PAGE, 1), "pipe"); /* a page fault in the kernel */
    check(read(to_parent[0], pages, 1), "pipe");       /* a switch to the child, and back */
    check(kill(self, SIGUSR1), "kill");                /* a return to somewhere else */
}

__attribute__((noipa)) void echo(void) {
    for (char byte;;) {
        check(read(to_child[0], &byte, 1), "pipe");
        check(write(to_parent[1], &byte, 1), "pipe");
    }
}

/* An event that takes the place of the PT event: the kernel stops, starts and tells of switches at the same places. */
static void open_event(int pid, int cpu) {
    struct perf_event_attr attr = {
        .size = sizeof attr, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .context_switch = pid < 0};
    check(syscall(SYS_perf_event_open, &attr, pid, cpu, -1, 0), "perf_event_open");
}

int main(void) {
    int files[] = {
        [READ_KALLSYMS] = check(open("/proc/kallsyms", O_RDONLY), "kallsyms"),
        [READ_KCORE] = check(open("/proc/kcore", O_RDONLY), "kcore"),
    };
    disk = check(open("/dev/ram0", O_WRONLY | O_DIRECT), "/dev/ram0");
    check(pipe(to_child) | pipe(to_parent), "pipe");
    /* No other task gets to run, and so none patches the kernel between the steps and the copy. */
    check(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){99}), "sched_setscheduler");
    if (check(fork(), "fork") == 0)
        echo();
    self = getpid();
    signal(SIGUSR1, on_signal);
    open_event(0, -1);
    open_event(-1, 0);
    for (char *pages = mmap(0, 64 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);;) {
        await_request();
        if (request.what == WORK) {
            work(pages);
            pages += 2 * PAGE;
            continue;
        }
        long have = 0, n = 1;
        for (; have < request.size && n > 0; have += n)
            n = check(pread(files[request.what], buffer + have, request.size - have, request.offset + have), "pread");
        request.result = have;
    }
}
