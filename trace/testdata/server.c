// Obeys lines on its standard input, and answers each with "done LINE". With an argument it first forks a child that calls serve(100) for ever.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) void serve(long n) { getpriority(PRIO_PROCESS, 5000000 + n); }

static void *in_thread(void *n) { return serve((long)n), NULL; }

int main(int argc, char **argv) {
	if (argc > 2) return serve(atol(argv[2])), 0;
	if (argc > 1 && !fork())
		for (prctl(PR_SET_PDEATHSIG, SIGKILL);; usleep(10000)) serve(100);
	setlinebuf(stdout);
	puts("ready");
	for (char line[4096]; fgets(line, sizeof line, stdin); printf("done %s\n", line)) {
		line[strcspn(line, "\n")] = 0;
		pthread_t thread;
		pid_t child = 0;
		if (!strcmp(line, "call")) serve(1);
		if (!strcmp(line, "thread")) pthread_create(&thread, NULL, in_thread, (void *)2), pthread_join(thread, NULL);
		if (!strcmp(line, "fork") && !(child = fork())) serve(3), _exit(0);
		if (!strcmp(line, "exec") && !(child = fork())) execl("/proc/self/exe", "server", "-", "4", NULL);
		if (child) waitpid(child, NULL, 0);
		if (line[0] == '/') ((void (*)(int))dlsym(dlopen(line, RTLD_NOW), "plugged_in"))(5);
		if (!strcmp(line, "quit")) break;
	}
}
