// Names, attributes and locks of files.
// variants: plain thread+handled
#include "harness/harness.h"
#include <dirent.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

static void list(const char *path) {
	struct dirent **entries;
	int count = MUST(scandir(path, &entries, NULL, alphasort));
	for (int i = 0; i < count; i++)
		printf("%s: %s %d\n", path, entries[i]->d_name, entries[i]->d_type);
}

static void names(void) {
	char text[16] = "...............";
	umask(027);
	SHOW(umask(022));
	SHOW(mkdir("dir", 0777));
	SHOW(link("file", "dir/hard"));
	SHOW(symlink("../file", "dir/soft"));
	SHOW(mkfifo("dir/fifo", 0600));
	SHOW(readlink("dir/soft", text, 4));
	puts(text);
	SHOW(renameat2(AT_FDCWD, "dir/hard", AT_FDCWD, "dir/soft", RENAME_NOREPLACE));
	SHOW(rename("dir/hard", "dir/moved"));
	SHOW(rmdir("dir"));
	SHOW(syscall(SYS_getcwd, text, 2));
	struct open_how how = {.resolve = RESOLVE_NO_SYMLINKS};
	SHOW(syscall(SYS_openat2, AT_FDCWD, "dir/soft", &how, sizeof how));
	SHOW(chdir("dir"));
	list(".");
	SHOW(unlink("fifo"));
	SHOW(chdir(".."));
	SHOW(syscall(SYS_getdents64, MUST(open(".", O_RDONLY)), text, sizeof text));
}

static void attributes(int file) {
	struct stat status;
	struct statx extended;
	struct statfs system;
	char text[32] = "";
	SHOW(fchmod(file, 0604));
	SHOW(futimens(file, (struct timespec[]){{1, 2}, {3, 4}}));
	SHOW(stat("dir/soft", &status));
	printf("%o %d %ld\n", status.st_mode, (int)status.st_nlink, (long)status.st_mtime);
	SHOW(statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended));
	SHOW(extended.stx_mtime.tv_nsec);
	SHOW(fstatfs(file, &system));
	SHOW(system.f_namelen);
	SHOW(access("file", X_OK));
	SHOW(fsetxattr(file, "user.key", "value", 5, 0));
	SHOW(fgetxattr(file, "user.key", NULL, 0));
	SHOW(fgetxattr(file, "user.key", text, 2));
	SHOW(getxattr("file", "user.key", text, sizeof text));
	SHOW(listxattr("file", text + 5, sizeof text - 5));
	puts(text);
	int unread = -1;
	SHOW(ioctl(file, FIONREAD, &unread));
	SHOW(unread);
}

// A process loses its POSIX locks when it closes any descriptor of the file.
static void locks(int file) {
	SHOW(fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = 2, .l_len = 3}));
	SHOW(flock(file, LOCK_EX));
	MUST(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0));
	pid_t child = MUST(fork());
	if (child == 0) {
		int other = MUST(open("file", O_RDWR));
		struct flock lock = {.l_type = F_RDLCK};
		SHOW(fcntl(other, F_GETLK, &lock));
		printf("%d %ld %d\n", lock.l_type, (long)lock.l_start, lock.l_pid == getppid());
		SHOW(flock(other, LOCK_SH | LOCK_NB));
		_exit(0);
	}
	reap(child);
}

int main(void) {
	int file = MUST(open("file", O_RDWR | O_CREAT, 0600));
	MUST(pwrite(file, "contents", 8, 0));
	names();
	attributes(file);
	locks(file);
	return 0;
}
