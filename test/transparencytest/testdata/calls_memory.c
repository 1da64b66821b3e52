// Mapping, moving, advising and sharing memory.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <sys/uio.h>

enum { PAGE = 4096, WRITABLE = PROT_READ | PROT_WRITE };

static char *map(size_t pages, int flags, int file) { return (char *)MUST(mmap(NULL, pages * PAGE, WRITABLE, flags, file, 0)); }

static void anonymous(void) {
	char *first = map(4, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	memset(first, 1, 4 * PAGE);
	SHOW(mmap(first, PAGE, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
	SHOW(madvise(first + PAGE, PAGE, MADV_DONTNEED));
	unsigned char resident[4];
	SHOW(mincore(first, 4 * PAGE, resident));
	show_bytes("resident", resident, 4);
	char *moved = (char *)MUST(mremap(first, 4 * PAGE, 64 * PAGE, MREMAP_MAYMOVE));
	char *copy = (char *)MUST(mremap(moved + 2 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved + 60 * PAGE));
	SHOW(*copy);
	show_bytes("moved", moved, 2 * PAGE);
	SHOW(munmap(moved + 4 * PAGE, PAGE));
	SHOW(mprotect(moved + 3 * PAGE, 3 * PAGE, PROT_READ)); // fails after it has changed one page
	SHOW(read(MUST(open("/dev/zero", O_RDONLY)), moved + 3 * PAGE, 20));
	SHOW(mlock(copy, PAGE));
	SHOW(madvise(copy, PAGE, MADV_DONTNEED));
	SHOW(munlock(copy, PAGE));

	moved[0] = 2;
	SHOW(madvise(moved, PAGE, MADV_WIPEONFORK));
	SHOW(madvise(copy, PAGE, MADV_DONTFORK));
	pid_t child = MUST(fork());
	if (child == 0) {
		SHOW(moved[0]);
		SHOW(msync(copy, PAGE, MS_ASYNC));
		_exit(0);
	}
	reap(child);
	SHOW(moved[0] + *copy);

	char *end = (char *)MUST(sbrk(3 * PAGE));
	end[2 * PAGE] = 1;
	sbrk(-2 * PAGE);
	sbrk(2 * PAGE);
	SHOW(end[2 * PAGE]);
}

static void files(int file) {
	MUST(ftruncate(file, 2 * PAGE));
	char *shared = map(2, MAP_SHARED, file), *alias = map(2, MAP_SHARED, file), *private = map(2, MAP_PRIVATE, file);
	strcpy(shared, "stored");
	MUST(pwrite(file, "written", 7, PAGE));
	printf("%s %s %s\n", alias, private, private + PAGE);
	private[0] = 'S';
	SHOW(pread(file, shared + 3, 7, PAGE));
	printf("%s %s\n", alias, private);
	SHOW(madvise(private, PAGE, MADV_DONTNEED));
	puts(private);
	SHOW(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE, PAGE));
	SHOW(alias[PAGE] + private[PAGE]);
	pid_t child = MUST(fork());
	if (child == 0)
		_exit(shared[0] = 'C');
	reap(child);
	puts(alias);
}

int main(void) {
	anonymous();
	files(MUST(open("file", O_RDWR | O_CREAT, 0600)));
	static char text[8] = "old";
	SHOW(process_vm_writev(getpid(), &(struct iovec){"new", 3}, 1, &(struct iovec){text, 3}, 1, 0));
	puts(text);
	return 0;
}
