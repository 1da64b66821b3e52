// generator SEED COUNT makes that many system calls with odd arguments, on files and sockets of its own.
// It knows what each call takes, but not what it writes: every pointer leads into one arena, which is
// summed after each call. An odd seed has a second thread do the same.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, GUARD_INSTALL = 102, GUARD_REMOVE = 103 };

#include "values.h"

#include "memory.h"

#include "descriptors.h"

#include "arguments.h"

#include "calls.h"

#include "mappings.h"

#include "network.h"

#include "threads.h"

static const struct {
	int weight;
	void (*make)(void);
} families[] = {
	{30, transfer},       {25, listed_call},  {10, socket_option}, {2, nested_option}, {1, replace_firewall},
	{5, device_request},  {8, futex_call},    {12, change_mappings}, {1, end_thread},  {2, renew_direct},
	{1, wake_sleeper},    {1, unlock_in_vdso}, {1, signal_at_edge},
};

static long count;

static void make_call(void) {
	int total = 0;
	for (size_t i = 0; i < LENGTH(families); i++)
		total += families[i].weight;
	for (int i = 0, n = below(total); n >= 0; n -= families[i++].weight)
		if (n < families[i].weight)
			families[i].make();
}

static void *generate(void *seed) {
	state = (uint64_t)seed;
	prepare_signals();
	for (long i = 0; i < count; i++) {
		scramble_arena();
		make_call();
		show_sum(sum_arena());
	}
	return 0;
}

// confine leaves the program nothing to harm but its working directory.
static void confine(void) {
	unsigned inside, outside, users;
	FILE *map = fopen("/proc/self/uid_map", "r");
	if (!map || fscanf(map, "%u %u %u", &inside, &outside, &users) != 3 || outside == 0 || users != 1 || if_nameindex()[1].if_index) {
		fputs("run this as an unprivileged user, in private namespaces\n", stderr);
		exit(2);
	}
	open_outside_files();
	must(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}));
	must(chroot("."));
}

int main(int argc, char **argv) {
	if (argc != 3)
		return 2;
	uint64_t seed = state = atol(argv[1]);
	count = atol(argv[2]);
	tracing = getenv("GENERATOR_TRACE") != 0;
	find_vdso_unlock();
	confine();
	open_files();
	open_sockets(seed & 2);
	open_queues();
	map_arena();
	pthread_t second;
	if (seed & 1)
		pthread_create(&second, 0, generate, (void *)~seed);
	generate((void *)seed);
	if (seed & 1)
		pthread_join(second, 0);
	puts("done");
}
