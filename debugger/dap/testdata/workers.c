#include <sys/wait.h>
#include <unistd.h>

void serve(int job, int *result) { *result = job; }

int main(void) {
	for (int job = 1; job <= 2; job++) {
		int result;
		if (fork() == 0) {
			serve(job, job == 2 ? 0 : &result);
			_exit(0);
		}
		wait(0);
	}
}
