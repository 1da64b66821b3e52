// Forks after it has closed its memory to its tracer. Its status is 0 if the child is unharmed.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) int milestone(void) { return prctl(PR_GET_DUMPABLE); }

int main(void) {
	prctl(PR_SET_DUMPABLE, 0);
	if (!fork()) _exit(milestone());
	int status;
	wait(&status);
	return status != 0 || milestone();
}
