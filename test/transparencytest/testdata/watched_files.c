// Only the program's own calls show in inotify, and no lease of ours fails a child's opens.
// variants: plain
// modes: record stub-recording
#include "harness/harness.h"
#include <sys/inotify.h>

static void show_events(int watcher) {
	struct inotify_event event;
	while (read(watcher, &event, sizeof event) > 0) SHOW(event.mask);
}

static char *map(int prot, int flags) {
	int fd = MUST(open("data", O_RDONLY));
	char *at = mmap(NULL, 1 << 20, prot, flags, fd, 0);
	close(fd);
	return at;
}

int main(void) {
	int fd = MUST(creat("data", 0700));
	MUST(ftruncate(fd, 1 << 20));
	close(fd);
	int watcher = MUST(inotify_init1(IN_NONBLOCK));
	MUST(inotify_add_watch(watcher, "data", IN_OPEN | IN_ACCESS | IN_CLOSE));
	MUST(inotify_add_watch(watcher, "/proc/self/exe", IN_OPEN | IN_ACCESS | IN_CLOSE));
	char *maps[] = {map(PROT_READ | PROT_EXEC, MAP_PRIVATE), map(PROT_READ, MAP_PRIVATE), map(PROT_READ, MAP_SHARED)};
	for (int i = 0; i < 3; i++) {
		show_events(watcher);
		while (clock() < CLOCKS_PER_SEC / 5) // long enough for a checkpoint, which must let go of what the program does
			for (volatile int n = 0; n < 1000000; n++) {}
		MUST(munmap(maps[i], 1 << 20));
	}
	show_events(watcher);

	int running[2];
	MUST(pipe2(running, O_NONBLOCK));
	pid_t child = MUST(fork());
	if (child == 0) {
		close(running[1]);
		while (read(running[0], &fd, 1) != 0)
			if (close(open("data", O_WRONLY | O_NONBLOCK)) != 0) _exit(1);
		_exit(0);
	}
	for (int i = 0; i < 200; i++) MUST(munmap(map(PROT_READ, MAP_PRIVATE), 1 << 20));
	close(running[1]);
	reap(child);
}
