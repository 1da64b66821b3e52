// Reading, writing and copying files.
// variants: plain thread+handled
// i386: yes
#include "harness/harness.h"
#include <sys/sendfile.h>
#include <sys/uio.h>

int main(void) {
	char text[32] = "";
	int file = MUST(open("file", O_RDWR | O_CREAT | O_EXCL, 0640));
	SHOW(write(file, "0123456789", 10));
	SHOW(pwrite(file, "tail", 4, 8192));
	SHOW(pread(file, text, 4, 3));
	puts(text);
	struct iovec parts[] = {{text, 2}, {NULL, 0}, {text + 8, 20}};
	SHOW(preadv(file, parts, 3, 0));
	SHOW(writev(file, parts, 3));
	SHOW(preadv2(file, parts, 3, 8190, 0));
	show_bytes("text", text, sizeof text);

	int copy = MUST(creat("copy", 0600));
	off_t offset = 2;
	SHOW(sendfile(copy, file, &offset, 5));
	SHOW(offset);
	off64_t from = 8192, to = 20;
	SHOW(copy_file_range(file, &from, copy, &to, 100, 0));
	SHOW(from + to);
	// Often enough for signals to come upon a short result.
	for (int i = 0; i < 300; i++)
		MUST(copy_file_range(file, &(off64_t){8192}, copy, &(off64_t){20}, 100, 0));
	SHOW(fallocate(copy, 0, 0, 100));
	SHOW(ftruncate(file, 12));
	SHOW(lseek(file, 0, SEEK_END));
	SHOW(read(file, text, sizeof text));
	SHOW(read(copy, text, 1));
	SHOW(dup3(file, 100, O_CLOEXEC));
	SHOW(fcntl(100, F_GETFD));
	SHOW(dup(file));
	return 0;
}
