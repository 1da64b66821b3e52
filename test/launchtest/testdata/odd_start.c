// Execs its arguments in an unusual state.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

int main(int argc, char **argv) {
	sigset_t mask;
	sigemptyset(&mask);
	int ignored[] = {SIGHUP, SIGQUIT, SIGTRAP, SIGSEGV, SIGPIPE, SIGCHLD, SIGTSTP, SIGRTMIN, SIGRTMAX};
	int blocked[] = {SIGINT, SIGTRAP, SIGBUS, SIGUSR1, SIGCHLD, SIGCONT, SIGURG, SIGRTMAX - 2};
	for (int i = 0; i < sizeof ignored / sizeof *ignored; i++)
		signal(ignored[i], SIG_IGN);
	for (int i = 0; i < sizeof blocked / sizeof *blocked; i++)
		sigaddset(&mask, blocked[i]);
	sigprocmask(SIG_SETMASK, &mask, NULL);

	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = 321;
	setrlimit(RLIMIT_NOFILE, &files);
	umask(0027);
	setitimer(ITIMER_REAL, &(struct itimerval){{7, 5}, {5000, 0}}, NULL);

	// Standard input is closed. Standard error is what Go's runtime would put in place of a closed one.
	int null = open("/dev/null", O_RDWR);
	dup2(null, 2);
	dup2(null, 9);
	close(null);
	close(0);
	execve(argv[1], argv + 1, (char *[]){getenv("PATH") - 5, getenv("SHELL") - 6, "A=1", "no value", "", "A=2", NULL});
	return 127;
}
