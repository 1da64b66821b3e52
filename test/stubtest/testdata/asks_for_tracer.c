// At its first line of input, its child attaches to it. It exits at the second.
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
	setbuf(stdout, NULL);
	puts("ready");
	getchar();
	int ends[2], status;
	if (pipe(ends))
		return 1;
	pid_t child = fork();
	if (child == 0) {
		char go;
		if (read(ends[0], &go, 1) != 1)
			_exit(2);
		_exit(ptrace(PTRACE_SEIZE, getppid(), 0, 0) != 0);
	}
	prctl(PR_SET_PTRACER, child);
	if (write(ends[1], "", 1) != 1 || waitpid(child, &status, 0) != child)
		return 1;
	printf("the child's status is %d\n", status);
	getchar();
	return 7;
}
