// Pipes, FIFOs and splicing.
// variants: plain thread+handled
#include "harness/harness.h"
#include <sys/ioctl.h>
#include <sys/uio.h>

static char data[200000];

static void splicing(void) {
	int first[2], second[2], unread;
	char text[16] = "";
	MUST(pipe2(first, O_NONBLOCK));
	MUST(pipe2(second, O_DIRECT));
	SHOW(read(first[0], text, 1));
	SHOW(vmsplice(first[1], &(struct iovec){"a gift", 6}, 1, 0));
	SHOW(tee(first[0], second[1], 100, 0));
	SHOW(ioctl(second[0], FIONREAD, &unread));
	SHOW(unread);
	off64_t offset = 3;
	SHOW(splice(first[0], NULL, MUST(creat("spliced", 0600)), &offset, 100, 0));
	SHOW(offset);
	SHOW(read(second[0], text, 15));
	puts(text);
	SHOW(fcntl(first[1], F_SETPIPE_SZ, 8192));
	SHOW(write(first[1], data, sizeof data));
	SHOW(write(first[1], data, 1));
	signal(SIGPIPE, SIG_IGN);
	close(first[0]);
	SHOW(write(first[1], data, 1));
}

static void stream(void) {
	MUST(mkfifo("fifo", 0600));
	pid_t child = MUST(fork());
	if (child == 0) {
		nap(10);
		int fifo = MUST(open("fifo", O_WRONLY));
		for (size_t i = 0; i < sizeof data; i++)
			data[i] = i % 251;
		for (size_t done = 0; done < sizeof data; nap(2))
			done += MUST(write(fifo, data + done, sizeof data / 4));
		_exit(0);
	}
	int fifo = MUST(open("fifo", O_RDONLY));
	for (size_t done = 0; done < sizeof data;)
		done += MUST(read(fifo, data + done, sizeof data - done));
	SHOW(read(fifo, data, 1));
	show_bytes("data", data, sizeof data);
	reap(child);
}

int main(void) {
	splicing();
	stream();
	return 0;
}
