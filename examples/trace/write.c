// Opens, writes and closes a file. See docs/trace.md.
#include <fcntl.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int fd = open(argc > 1 ? argv[1] : "hello.txt", O_WRONLY | O_CREAT | O_TRUNC, 0644);
	ssize_t written = write(fd, "hello\n", 6);
	close(fd);
	return written != 6;
}
