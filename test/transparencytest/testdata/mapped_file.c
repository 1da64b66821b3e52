// A file that is mapped for a while: nobody else seems to open it, and nothing holds it afterwards.
// variants: plain thread
// modes: record stub-recording
#include "harness/harness.h"
#include <sys/file.h>
#include <sys/inotify.h>

enum { size = 5 << 20 }; // so large that a checkpoint maps it too

static void show_events(int watcher) {
	struct inotify_event event;
	while (read(watcher, &event, sizeof event) > 0) SHOW(event.mask);
}

static void work(void) {
	for (volatile int i = 0; i < 30000000; i++) {}
}

int main(void) {
	int fd = MUST(creat("data", 0600));
	MUST(pwrite(fd, "last", 4, size - 4));
	close(fd);
	int watcher = MUST(inotify_init1(IN_NONBLOCK));
	MUST(inotify_add_watch(watcher, "data", IN_OPEN | IN_ACCESS | IN_CLOSE | IN_DELETE_SELF));

	fd = MUST(open("data", O_RDONLY));
	MUST(flock(fd, LOCK_EX));
	SHOW(fcntl(fd, F_SETLEASE, F_WRLCK)); // its break would be a fatal SIGIO
	char *map = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	SHOW(fcntl(fd, F_GETLEASE));
	SHOW(fcntl(fd, F_SETLEASE, F_UNLCK));
	SHOW(fcntl(fd, F_SETLEASE, F_WRLCK));
	close(fd);
	work();
	SHOW(map[size - 1]);
	MUST(munmap(map, size));
	show_events(watcher);

	fd = MUST(open("data", O_WRONLY | O_NONBLOCK));
	SHOW(flock(fd, LOCK_EX | LOCK_NB));
	close(fd);
	MUST(unlink("data"));
	show_events(watcher); // IN_DELETE_SELF comes when its space is freed
}
