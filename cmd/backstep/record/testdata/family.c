// Process trees, chosen by the first argument.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

long job = -1, planned;
char word[8];

void mark(long n) { job = n; }

void plan(long n) { planned = 100 + n; }

// Of four workers the third crashes, and the last fails.
void workers(void) {
	for (long n = 0; n < 4; n++) {
		plan(n);
		pid_t child = fork();
		if (child == 0) {
			mark(n + 1);
			if (n == 2)
				raise(SIGSEGV);
			_exit(n == 3);
		}
		wait(0);
	}
}

// A child sends a word, and then runs another program.
void relay(char **command) {
	int up[2], down[2];
	if (pipe(up) || pipe(down))
		exit(1);
	plan(0);
	if (fork() == 0) {
		mark(1);
		write(up[1], "hello", 5);
		read(down[0], word, 1);
		execv(command[0], command);
		_exit(1);
	}
	read(up[0], word, 5);
	write(down[1], "", 1);
	wait(0);
	if (vfork() == 0) // it has the pipes too, and is not recorded
		_exit(0);
}

// The children all last until there is a line, or at once the end, of input.
void crowd(int count) {
	int gate[2], status, passed = 0;
	if (pipe(gate))
		exit(1);
	for (int n = 0; n < count; n++) {
		if (fork() == 0) {
			close(gate[1]);
			read(gate[0], word, 1);
			mark(n + 1);
			_exit(0);
		}
	}
	puts("ready");
	fflush(stdout);
	getchar();
	close(gate[1]);
	while (wait(&status) > 0)
		passed += status == 0;
	printf("%d passed\n", passed);
}

// It goes into the background, and crashes once a file is there.
void background(const char *file) {
	if (daemon(1, 0))
		exit(1);
	while (access(file, F_OK))
		usleep(10000);
	unlink(file);
	mark(1);
	raise(SIGSEGV);
}

// Each child reads much input.
void gluttons(int count, int mebibytes) {
	static char buffer[1 << 20];
	for (int n = 0; n < count; n++) {
		if (fork() == 0) {
			FILE *zeros = fopen("/dev/zero", "r");
			for (int i = 1; i <= mebibytes; i++) {
				fread(buffer, 1, sizeof buffer, zeros);
				mark(i);
			}
			puts("full");
			fflush(stdout);
			getchar();
			raise(SIGSEGV);
		}
	}
	while (wait(0) > 0) {}
}

int main(int argc, char **argv) {
	if (!strcmp(argv[1], "workers"))
		workers();
	else if (!strcmp(argv[1], "relay"))
		relay(argv + 2);
	else if (!strcmp(argv[1], "crowd"))
		crowd(atoi(argv[2]));
	else if (!strcmp(argv[1], "background"))
		background(argv[2]);
	else if (!strcmp(argv[1], "gluttons"))
		gluttons(atoi(argv[2]), atoi(argv[3]));
}
