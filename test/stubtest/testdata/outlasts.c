// Does what stops recording, and then takes a signal.
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

volatile int value;

void done(void) {}

static void count(int signal) { value++; }

int main(void) {
	unsigned long context = 0;
	signal(SIGUSR1, count);
	value = 1;
	syscall(SYS_io_setup, 1, &context);
	value = 2;
	done();
	raise(SIGUSR1);
	return value;
}
