// What the program finds of itself in /proc.
// variants: plain
// modes: record trace stub-recording
#include "harness/harness.h"
#include <dirent.h>
#include <sys/auxv.h>

static void list(const char *path) {
	struct dirent **entries;
	SHOW(scandir(path, &entries, NULL, alphasort));
}

static void show_lines(const char *path, const char *prefix) {
	FILE *file = fopen(path, "r");
	for (char line[256]; fgets(line, sizeof line, file);)
		if (strncmp(line, prefix, strlen(prefix)) == 0)
			printf("%s: %s\n", path, line);
	fclose(file);
}

int main(void) {
	nap(20);
	list("/proc/self/fd");
	list("/proc/self/task");
	for (const char **field = (const char *[]){"Name", "Umask", "Threads", "SigPnd", "SigBlk", "SigIgn", "SigCgt", "Cap", "Seccomp", "Cpus_allowed", "VmLck", NULL}; *field; field++)
		show_lines("/proc/self/status", *field);
	show_lines("/proc/thread-self/children", "");
	show_lines("/proc/self/timers", "");
	show_lines("/proc/self/oom_score_adj", "");
	show_lines("/proc/self/coredump_filter", "");
	SHOW(getauxval(AT_SECURE));
	SHOW(getauxval(AT_SYSINFO_EHDR) != 0);
	show_bytes("the vDSO", (void *)getauxval(AT_SYSINFO_EHDR), 4096);
	pthread_attr_t attributes;
	SHOW(pthread_getattr_np(pthread_self(), &attributes));
	return 0;
}
