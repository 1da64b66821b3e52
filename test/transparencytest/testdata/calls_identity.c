// Identities, capabilities, scheduling and limits.
// variants: plain thread+handled
// namespaces: yes
#include "harness/harness.h"
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static void scheduling(void) {
	cpu_set_t cpus;
	SHOW(sched_getaffinity(0, sizeof cpus, &cpus));
	show_bytes("cpus", &cpus, sizeof cpus);
	int cpu = sched_getcpu();
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	SHOW(sched_setaffinity(0, sizeof cpus, &cpus));
	SHOW(sched_getcpu() == cpu);
	SHOW(sched_getscheduler(0));
	SHOW(getpriority(PRIO_PROCESS, 0));
	SHOW(prctl(PR_GET_TIMERSLACK));
	SHOW(sched_yield());
}

static void limits(void) {
	struct rlimit limit;
	for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
		MUST(getrlimit(resource, &limit));
		printf("limit %d: %ld %ld\n", resource, limit.rlim_cur, limit.rlim_max);
	}
	int file = MUST(open("limited", O_RDWR | O_CREAT, 0600));
	signal(SIGXFSZ, SIG_IGN);
	SHOW(prlimit(0, RLIMIT_FSIZE, &(struct rlimit){10000, 10000}, &limit));
	SHOW(pwrite(file, "0123456789", 10, 9995));
	SHOW(pwrite(file, "0123456789", 10, 10000));
	SHOW(setrlimit(RLIMIT_NOFILE, &(struct rlimit){6, 6}));
	while (SHOW(dup(file)) != -1) {
	}
	// With no descriptor to spare.
	SHOW(*(char *)MUST(mmap(NULL, 4096, PROT_READ, MAP_SHARED, file, 0)));
	nap(20);
}

int main(void) {
	uid_t real, effective, saved;
	SHOW(getresuid(&real, &effective, &saved));
	SHOW(real + effective + saved);
	SHOW(setresgid(0, 0, 0)); // which the C library has each thread do
	SHOW(setuid(5));
	SHOW(getgroups(0, NULL));
	struct __user_cap_header_struct header = {0};
	struct __user_cap_data_struct sets[2];
	SHOW(syscall(SYS_capget, &header, NULL));
	SHOW(syscall(SYS_capget, &header, sets));
	show_bytes("capabilities", sets, sizeof sets);
	struct utsname names;
	SHOW(sethostname("elsewhere", 9));
	SHOW(uname(&names));
	puts(names.nodename);
	char name[16];
	SHOW(prctl(PR_GET_NAME, name));
	puts(name);
	SHOW(prctl(PR_GET_DUMPABLE));
	SHOW(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
	SHOW(prctl(PR_GET_SECCOMP));
	int signal;
	SHOW(prctl(PR_GET_PDEATHSIG, &signal));
	SHOW(signal);
	SHOW(getrandom(name, sizeof name, 0));
	SHOW(sysinfo(&(struct sysinfo){0}));
	SHOW(getrusage(RUSAGE_THREAD, &(struct rusage){0}));
	scheduling();
	MUST(mkdir("root", 0700));
	SHOW(mount("none", "root", "tmpfs", 0, NULL));
	SHOW(chroot("root") + chdir("/"));
	limits();
	return 0;
}
