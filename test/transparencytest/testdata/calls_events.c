// eventfd and inotify, which tells of every use of a file.
// variants: plain thread+handled
#include "harness/harness.h"
#include <sys/eventfd.h>
#include <sys/inotify.h>

static void *post(void *counter) {
	nap(10);
	eventfd_write(*(int *)counter, 2);
	return NULL;
}

static void show_events(int watcher) {
	_Alignas(struct inotify_event) char events[1024];
	ssize_t size = read(watcher, events, sizeof events);
	for (char *next = events; next < events + size;) {
		struct inotify_event *event = (void *)next;
		printf("%x %s\n", event->mask, event->len ? event->name : "");
		next += sizeof *event + event->len;
	}
}

int main(void) {
	int counter = SHOW(eventfd(0, EFD_SEMAPHORE));
	pthread_t thread;
	pthread_create(&thread, NULL, post, &counter);
	eventfd_t value;
	SHOW(eventfd_read(counter, &value));
	SHOW(value);
	SHOW(read(counter, &value, 4));
	pthread_join(thread, NULL);

	int watcher = SHOW(inotify_init1(IN_NONBLOCK));
	SHOW(inotify_add_watch(watcher, ".", IN_ALL_EVENTS));
	int file = MUST(creat("file", 0600));
	MUST(write(file, "text", 4));
	close(file);
	MUST(rename("file", "renamed"));
	show_events(watcher);
	MUST(unlink("renamed"));
	show_events(watcher);
	return 0;
}
