// Files are not kept from being written, and namespaces can be entered.
// variants: plain
// modes: record trace stub-recording
// namespaces: yes
#include "harness/harness.h"
#include <sched.h>
#include <sys/mount.h>
#include <sys/sendfile.h>

static void run_and_rewrite(void) {
	int copy = MUST(creat("mount/program", 0700));
	MUST(sendfile(copy, MUST(open("/proc/self/exe", O_RDONLY)), NULL, 1 << 24));
	close(copy);
	pid_t child = MUST(fork());
	if (child == 0)
		_exit(execl("mount/program", "program", "again", NULL));
	reap(child);
	SHOW(close(SHOW(open("mount/program", O_WRONLY))));
}

int main(int argc, char **argv) {
	if (argc > 1)
		return 3;
	MUST(mkdir("mount", 0700));
	SHOW(mount("none", "mount", "tmpfs", 0, NULL));
	SHOW(chdir("mount") + chdir(".."));
	run_and_rewrite();
	SHOW(mount(NULL, "mount", NULL, MS_REMOUNT | MS_RDONLY, NULL));
	SHOW(umount2("mount", MNT_DETACH));
	SHOW(unshare(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM));
	int old = MUST(open("/proc/self/ns/mnt", O_RDONLY));
	SHOW(unshare(CLONE_NEWNS));
	SHOW(setns(old, CLONE_NEWNS));
	SHOW(unshare(CLONE_NEWUSER));
	SHOW(getuid());
	SHOW(unshare(CLONE_NEWPID));
	pid_t child = MUST(fork());
	if (child == 0)
		_exit(getpid());
	reap(child);
	return 0;
}
