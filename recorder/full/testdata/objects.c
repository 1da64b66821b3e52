// Programs that see one file, or one piece of shared memory, in more than one way. Each calls show
// with an address and the byte that is there, which it has not read.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s: %m\n", __LINE__, #holds), exit(1)))
enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE };

static const char *path;
volatile char *watched;
volatile long seen;

__attribute__((noipa)) void ready(void) {}
__attribute__((noipa)) void show(const volatile char *where, int holds) {}
// Another process has written there, so the past need not know.
__attribute__((noipa)) void show_if_known(const volatile char *where, int holds) {}

static char *map(size_t size, int prot, int flags, int fd) {
	char *at = mmap(NULL, size, prot, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	CHECK(at != MAP_FAILED);
	return at;
}

static int sized(int fd, size_t size) { return CHECK(ftruncate(fd, size) == 0), fd; }
static void watch(volatile char *where) { watched = where, ready(); }

static void reap(void) {
	int status;
	CHECK(wait(&status) > 0 && status == 0);
}

// Uses up the calls that the recorder follows unasked.
static void many_calls(void) {
	for (int i = 0; i < 300; i++) getppid();
}

static int holding(char byte) {
	int fd = memfd_create("source", 0);
	CHECK(pwrite(fd, &byte, 1, 0) == 1);
	return fd;
}

static void write_in_every_way(int fd, volatile char *view) {
	int ends[2];
	off_t from = 0, to = 5;
	watch(view + 5);
	many_calls();
	CHECK(pwrite(fd, "a", 1, 5) == 1), show(watched, 'a');
	CHECK(lseek(fd, 4, SEEK_SET) == 4 && write(fd, "_b", 2) == 2), show(watched, 'b');
	CHECK(lseek(fd, 4, SEEK_SET) == 4 && writev(dup(fd), (struct iovec[]){{"_", 1}, {"c", 1}}, 2) == 2), show(watched, 'c');
	CHECK(pwritev(fcntl(fd, F_DUPFD, 200), &(struct iovec){"d", 1}, 1, 5) == 1), show(watched, 'd');
	CHECK(lseek(fd, 5, SEEK_SET) == 5 && sendfile(fd, holding('e'), NULL, 1) == 1), show(watched, 'e');
	CHECK(pipe(ends) == 0 && write(ends[1], "f", 1) == 1 && splice(ends[0], NULL, fd, &to, 1, 0) == 1), show(watched, 'f');
	from = 4, to = 5;
	CHECK(copy_file_range(fd, &from, fd, &to, 1, 0) == 1), show(watched, '_');
	CHECK(dup2(fd, ends[1]) >= 0 && pwrite(ends[1], "g", 1, 5) == 1), show(watched, 'g');
	CHECK(ftruncate(fd, 5) == 0), show(watched, 0);
	CHECK(fcntl(fd, F_SETFL, O_APPEND) == 0 && pwrite(fd, "h", 1, 0) == 1), show(watched, 'h');
	CHECK(fcntl(fd, F_SETFL, 0) == 0 && fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE) == 0), show(watched, 0);
	CHECK(pwritev2(sized(fd, 5), &(struct iovec){"i", 1}, 1, 0, RWF_APPEND) == 1), show(watched, 'i');
}

static void shared_file(void) {
	int fd = open(path, O_RDWR);
	write_in_every_way(fd, map(20 << 20, PROT_READ, MAP_SHARED, fd));
}

static void opened_later(void) {
	char *view = map(PAGE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY));
	write_in_every_way(open(path, O_RDWR), view);
}

static void memory_file(void) {
	int fd = sized(memfd_create("", 0), 100 * PAGE);
	write_in_every_way(fd, map(100 * PAGE, RW, MAP_PRIVATE, fd));
}

static void *idle(void *unused) { return pause(), NULL; }

static void with_a_thread(void) {
	CHECK(pthread_create(&(pthread_t){0}, NULL, idle, NULL) == 0);
	shared_file();
}

static void truncations(void) {
	watch(map(3 * PAGE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY)) + 5);
	CHECK(truncate(path, 1) == 0), show(watched, 0);
	int fd = open(path, O_WRONLY);
	CHECK(pwrite(fd, "a", 1, 5) == 1), show(watched, 'a');
	CHECK(pwrite(fd, "z", 1, 2 * PAGE + 5) == 1), show_if_known(watched + 2 * PAGE, 'z');
	CHECK(pwrite(open(path, O_WRONLY | O_TRUNC), "b", 1, 0) == 1), show(watched, 0);
}

static void store_in_every_way(volatile char *to, volatile char *view) {
	int ends[2];
	watch(view + 5);
	many_calls();
	to[5] = 'a', show(watched, 'a');
	__atomic_add_fetch(to + 5, 1, __ATOMIC_SEQ_CST), show(watched, 'b');
	void *at = (char *)to;
	size_t count = PAGE;
	asm volatile("rep stosb" : "+D"(at), "+c"(count) : "a"('c') : "memory");
	show(watched, 'c');
	CHECK(pipe(ends) == 0 && write(ends[1], "d", 1) == 1 && read(ends[0], (char *)to + 5, 1) == 1), show(watched, 'd');
	CHECK(madvise((char *)to, PAGE, MADV_REMOVE) == 0), show(watched, 0);
}

static void two_views(void) {
	int fd = sized(memfd_create("", 0), PAGE);
	char *to = map(PAGE, RW, MAP_SHARED, fd), *view = map(PAGE, PROT_READ, MAP_PRIVATE, fd);
	close(fd);
	store_in_every_way(to, view);
}

static void view_after_close(void) {
	int fd = open(path, O_RDWR);
	char *to = map(PAGE, RW, MAP_SHARED, fd);
	close(fd);
	store_in_every_way(to, map(PAGE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY)));
}

static void segment(void) {
	int id = shmget(IPC_PRIVATE, PAGE, 0600);
	char *to = shmat(id, NULL, 0), *view = shmat(id, NULL, SHM_RDONLY);
	CHECK(shmctl(id, IPC_RMID, NULL) == 0);
	store_in_every_way(to, view);
}

static void duplicated(void) {
	char *to = map(PAGE, RW, MAP_SHARED, -1);
	store_in_every_way(to, mremap(to, 0, PAGE, MREMAP_MAYMOVE));
}

static void dual_mapped_code(void) {
	int fd = sized(memfd_create("", 0), PAGE);
	char *to = map(PAGE, RW, MAP_SHARED, fd), *code = map(PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd);
	memcpy(to, "\xb8\0\0\0\0\xc3", 6); // mov $0, %eax; ret
	watch(code + 1);
	for (char n = 1; n < 7; n++) {
		if (n % 2) ((volatile char *)to)[1] = n;
		else CHECK(pwrite(fd, &n, 1, 1) == 1);
		show(watched, n);
		for (int i = 0; i < 3; i++) CHECK(((int (*)(void))code)() == n);
	}
}

static void own_memory(void) {
	char *code = map(PAGE, RW, MAP_PRIVATE, -1);
	memcpy(code, "\xb8\0\0\0\0\xc3", 6);
	CHECK(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
	int fd = open("/proc/self/mem", O_RDWR);
	watch(code + 1);
	CHECK(((int (*)(void))code)() == 0);
	CHECK(pwrite(fd, "\1", 1, (off_t)watched) == 1), show(watched, 1);
	CHECK(((int (*)(void))code)() == 1);
	CHECK(lseek(fd, (off_t)watched, SEEK_SET) > 0 && write(dup(fd), "\2", 1) == 1), show(watched, 2);
	CHECK(((int (*)(void))code)() == 2 && mprotect(code, PAGE, RW) == 0);
	long count = syscall(SYS_process_vm_writev, getpid(), &(struct iovec){"\3", 1}, 1, &(struct iovec){(char *)watched, 1}, 1, 0);
	CHECK(count == 1), show(watched, 3);
}

static int late_flags;

// A child writes 1, 2 and then 0, each when it is told to. Without a view, the file is mapped after the child has mapped it.
static void in_step_with_child(volatile char *view, void (*write_byte)(char)) {
	int down[2], up[2];
	char byte;
	CHECK(pipe(down) == 0 && pipe(up) == 0);
	if (fork() == 0) {
		close(down[1]);
		if (!view) watched = map(PAGE, RW, MAP_SHARED, open(path, O_RDWR));
		CHECK(write(up[1], "", 1) == 1);
		while (read(down[0], &byte, 1) == 1) write_byte(byte), CHECK(write(up[1], "", 1) == 1);
		_exit(0);
	}
	CHECK(read(up[0], &byte, 1) == 1);
	if (!view) view = map(PAGE, PROT_READ, late_flags, open(path, O_RDONLY));
	for (char n = 1; n <= 3; n++) {
		byte = n % 3;
		CHECK(write(down[1], &byte, 1) == 1 && read(up[0], &byte, 1) == 1);
		show_if_known(view, n % 3);
		if (n == 2) CHECK(*view == 2), show(view, 2);
	}
	close(down[1]), reap();
}

static void store(char byte) { *watched = byte; }
static void write_file(char byte) { CHECK(pwrite(open(path, O_WRONLY), &byte, 1, 0) == 1); }

static void child_stores(void) { in_step_with_child(watched = map(PAGE, RW, MAP_SHARED, -1), store); }
static void child_stores_to_much(void) { in_step_with_child(watched = map(20 << 20, RW, MAP_SHARED, -1), store); }
static void child_writes_shared_file(void) { in_step_with_child(map(PAGE, PROT_READ, MAP_SHARED, open(path, O_RDONLY)), write_file); }
static void child_writes_private_file(void) { in_step_with_child(map(PAGE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY)), write_file); }

static void child_maps_first(void) { late_flags = MAP_SHARED, in_step_with_child(NULL, store); }
static void child_maps_before_private(void) { late_flags = MAP_PRIVATE, in_step_with_child(NULL, store); }

// Too large to compare at each call. The child's page is dirty already, so its stores leave the file's times alone.
static void child_undoes(int flags, int access) {
	int down[2], up[2];
	char byte;
	CHECK(pipe(down) == 0 && pipe(up) == 0 && truncate(path, 64 * PAGE) == 0);
	if (fork() == 0) {
		close(down[1]);
		watched = map(PAGE, RW, MAP_SHARED, open(path, O_RDWR));
		for (byte = 'o'; store(byte), write(up[1], "", 1) == 1 && read(down[0], &byte, 1) == 1;) {}
		_exit(0);
	}
	CHECK(read(up[0], &byte, 1) == 1);
	volatile char *view = map(64 * PAGE, PROT_READ, flags, open(path, access));
	for (const char *next = "no"; *next; next++)
		CHECK(write(down[1], next, 1) == 1 && read(up[0], &byte, 1) == 1), show_if_known(view, *next);
	CHECK(*view == 'o'), show(view, 'o');
	close(down[1]), reap();
}

static void child_undoes_shared(void) { child_undoes(MAP_SHARED, O_RDONLY); }
static void child_undoes_writable(void) { child_undoes(MAP_SHARED, O_RDWR); }
static void child_undoes_private(void) { child_undoes(MAP_PRIVATE, O_RDONLY); }

// The child writes a byte and puts it back, while the program makes no call.
static void child_undoes_write(void) {
	volatile char *view = map(PAGE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY)), *turn = map(PAGE, RW, MAP_SHARED, -1);
	if (fork() == 0) {
		for (int n = 0; n < 2; n++) {
			while (*turn != 2 * n + 1) usleep(100);
			write_file("no"[n]), ++*turn;
		}
		_exit(0);
	}
	for (int n = 0; n < 2; n++) {
		for (++*turn; *turn % 2;) {}
		show_if_known(view, "no"[n]);
	}
	reap();
	CHECK(*view == 'o'), show(view, 'o');
}

static void child_stores_unnoticed(void) {
	if (fork() == 0) _exit(0);
	reap();
	watched = map(PAGE, RW, MAP_SHARED, -1);
	many_calls();
	in_step_with_child(watched, store);
}

static void write_to_parent(char byte) {
	char name[64];
	sprintf(name, "/proc/%d/mem", getppid());
	CHECK(pwrite(open(name, O_WRONLY), &byte, 1, (off_t)&seen) == 1);
}

static void child_writes_memory(void) {
	if (getuid() != 0) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // for Yama
	in_step_with_child((char *)&seen, write_to_parent);
}

// The file changes while the program runs, where that does not read.
static void changed_while_running(void) {
	char *view = map(2 * PAGE, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY));
	show(view, 'o');
	if (fork() == 0) write_file('n'), _exit(0);
	while (waitpid(-1, NULL, WNOHANG) == 0)
		for (int i = 0; i < 100000; i++) seen += view[PAGE];
	show_if_known(view, 'n');
	CHECK(*view == 'n');
}

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } scenarios[] = {
	SCENARIO(shared_file), SCENARIO(opened_later), SCENARIO(memory_file), SCENARIO(with_a_thread), SCENARIO(truncations),
	SCENARIO(two_views), SCENARIO(view_after_close), SCENARIO(segment), SCENARIO(duplicated), SCENARIO(dual_mapped_code),
	SCENARIO(own_memory), SCENARIO(child_stores), SCENARIO(child_stores_to_much), SCENARIO(child_writes_shared_file),
	SCENARIO(child_writes_private_file), SCENARIO(child_stores_unnoticed), SCENARIO(child_writes_memory), SCENARIO(changed_while_running),
	SCENARIO(child_maps_first), SCENARIO(child_maps_before_private), SCENARIO(child_undoes_shared),
	SCENARIO(child_undoes_writable), SCENARIO(child_undoes_private), SCENARIO(child_undoes_write),
};

int main(int argc, char **argv) {
	path = argv[2];
	for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
		if (strcmp(argv[1], scenarios[i].name) == 0) return scenarios[i].run(), 0;
	return 1;
}
