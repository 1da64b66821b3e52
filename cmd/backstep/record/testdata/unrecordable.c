// Makes a call that ends recording.
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
	unsigned long context = 0;
	syscall(SYS_io_setup, 1, &context);
	return 0;
}
