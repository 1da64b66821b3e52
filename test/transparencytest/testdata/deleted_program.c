// A program that has been run and deleted gives its space back, which IN_DELETE_SELF tells.
// variants: plain
// modes: record trace
#include "harness/harness.h"
#include <poll.h>
#include <sys/inotify.h>

int main(void) {
	SHOW(system("cp /bin/true copy"));
	int watcher = MUST(inotify_init());
	MUST(inotify_add_watch(watcher, "copy", IN_DELETE_SELF));
	SHOW(system("./copy && rm copy"));
	SHOW(RETRY(poll(&(struct pollfd){watcher, POLLIN}, 1, 60000)));
}
