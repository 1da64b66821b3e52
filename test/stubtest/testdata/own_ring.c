// Reads a line through an io_uring that lies in the program's own memory, so that no mapping shows it.
// With the argument "registered" it has no descriptor either. It prints "ready" once the read is under way.
#include <linux/io_uring.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NO_MMAP = 1 << 14, REGISTERED_FD_ONLY = 1 << 15, ENTER_REGISTERED_RING = 1 << 4 }; // since Linux 6.5

char rings[4096] __attribute__((aligned(4096))), buffer[4096] __attribute__((aligned(4096)));
struct io_uring_sqe entries[64] __attribute__((aligned(4096)));

// The last member of both structures of offsets has had two names.
#define SET_ADDRESS(offsets, to) memcpy((char *)(&(offsets) + 1) - 8, &(__u64){(unsigned long)(to)}, 8)

__attribute__((noinline)) void pause_briefly(void) { usleep(1000); }

int main(int argc, char **argv) {
	int registered = argc > 1 && !strcmp(argv[1], "registered");
	struct io_uring_params p = {.flags = NO_MMAP | (registered ? REGISTERED_FD_ONLY : 0)};
	SET_ADDRESS(p.sq_off, entries);
	SET_ADDRESS(p.cq_off, rings);
	int ring = syscall(SYS_io_uring_setup, 1, &p);
	if (ring < 0) return puts("unavailable") < 0;

	entries[0] = (struct io_uring_sqe){.opcode = IORING_OP_READ, .addr = (unsigned long)buffer, .len = 64, .off = -1};
	*(volatile unsigned *)(rings + p.sq_off.tail) = 1;
	if (syscall(SYS_io_uring_enter, ring, 1, 0, registered ? ENTER_REGISTERED_RING : 0, 0, 0) != 1) return 1;
	puts("ready");
	fflush(stdout);

	while (!*(volatile unsigned *)(rings + p.cq_off.tail)) pause_briefly();
	printf("read %d\n", ((struct io_uring_cqe *)(rings + p.cq_off.cqes))->res);
	return 0;
}
