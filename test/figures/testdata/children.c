// Forks so many children, each of which computes for some seconds and shares nothing.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long longest_chain(long below) {
	long longest = 0;
	for (long start = 1; start < below; start++) {
		long steps = 0;
		for (long n = start; n != 1; steps++)
			n = n % 2 ? 3 * n + 1 : n / 2;
		longest = steps > longest ? steps : longest;
	}
	return longest;
}

int main(int argc, char **argv) {
	int status, failed = 0;
	for (int n = atoi(argv[1]); n > 0; n--)
		if (fork() == 0)
			_exit(longest_chain(5000000) != 596);
	while (wait(&status) > 0)
		failed |= status;
	return failed != 0;
}
