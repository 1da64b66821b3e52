// A child takes the first zero in a call that never returns, so the parent divides by the second.
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int ends[2];

static void send_zero(void) { write(ends[1], &(int){0}, sizeof(int)); }

static void *take(void *unused) {
	char both[8];
	return recv(ends[0], both, sizeof both, MSG_WAITALL), unused;
}

static void await_taking(void) {
	for (int left = 1; left > 0; usleep(1000)) ioctl(ends[0], FIONREAD, &left);
}

int main(int argc, char **argv) {
	int killed = !strcmp(argv[1], "killed"), divisor = 1;
	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	send_zero();
	pid_t child = fork();
	if (child == 0) {
		if (killed) take(NULL);
		pthread_create(&(pthread_t){0}, NULL, take, NULL);
		await_taking();
		_exit(0);
	}
	await_taking();
	if (killed) kill(child, SIGKILL);
	wait(NULL);
	send_zero();
	read(ends[0], &divisor, sizeof divisor);
	return 100 / divisor;
}
