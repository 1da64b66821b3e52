// Calls that end a history, or recording altogether.
// variants: plain thread+handled
// modes: trace stub-recording
#include "harness/harness.h"
#include <linux/aio_abi.h>

int main(void) {
	char *first = (char *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0));
	*first = 1;
	char *second = (char *)MUST(mremap(first, 4096, 4096, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL));
	printf("%d %d\n", *first, *second);

	int file = MUST(memfd_create("memory", MFD_ALLOW_SEALING));
	MUST(write(file, "old", 4));
	char *private = (char *)MUST(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0));
	char *shared = (char *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
	char *alias = (char *)MUST(mremap(shared, 0, 4096, MREMAP_MAYMOVE));
	strcpy(alias, "new");
	puts(private);
	SHOW(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE));
	SHOW(munmap(shared, 4096) + munmap(alias, 4096));
	SHOW(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE));

	aio_context_t context = 0;
	struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = file, .aio_buf = (uintptr_t)second, .aio_nbytes = 4};
	SHOW(syscall(SYS_io_setup, 1, &context));
	SHOW(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}));
	SHOW(RETRY(syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0}, NULL)));
	puts(second);
	return 0;
}
