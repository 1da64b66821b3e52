// Writes what it has inherited to the file "state", the name and environment last.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

int main(int argc, char **argv, char **env) {
	char open[64];
	for (int fd = 0; fd < sizeof open; fd++)
		open[fd] = fcntl(fd, F_GETFD) < 0 ? '-' : 'o';
	FILE *out = fopen("state", "w");
	fprintf(out, "descriptors %.*s\n", (int)sizeof open, open);

	sigset_t mask;
	sigprocmask(SIG_BLOCK, NULL, &mask);
	for (int number = 1; number <= SIGRTMAX; number++) {
		struct sigaction action;
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			fprintf(out, "ignores %d\n", number);
		if (sigismember(&mask, number))
			fprintf(out, "blocks %d\n", number);
	}
	struct rlimit files;
	struct itimerval timer;
	getrlimit(RLIMIT_NOFILE, &files);
	getitimer(ITIMER_REAL, &timer);
	fprintf(out, "files %ld, umask %o\n", (long)files.rlim_cur, umask(0));
	fprintf(out, "timer %d, %ld.%06ld\n", timer.it_value.tv_sec > 4000, timer.it_interval.tv_sec, timer.it_interval.tv_usec);
	for (int i = 1; i < argc; i++)
		fprintf(out, "<%s>\n", argv[i]);
	fprintf(out, "name %s\n", argv[0]);
	while (*env)
		fprintf(out, "<%s>\n", *env++);
	return 0;
}
