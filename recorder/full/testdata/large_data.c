// An executable with 12 MiB of data, some of which it writes. With the argument "opens" it asks to hear when
// it is opened, and with any other when it is changed.
#include <string.h>
#include <sys/inotify.h>

#define SIZE (6 << 20)

const char constant[SIZE] = {1, [SIZE - 1] = 2};
char data[SIZE] = {3, [SIZE - 1] = 4};
volatile long sum, enough;

__attribute__((noipa)) void mark(void) {}

int main(int argc, char **argv) {
	if (argc > 1) inotify_add_watch(inotify_init(), argv[0], strcmp(argv[1], "opens") ? IN_MODIFY : IN_OPEN);
	for (long n = 1; !enough; n++) {
		data[n * 4096 % SIZE] += n;
		for (long i = 0; i < 1000000; i++) sum += data[i * 61 % SIZE] + constant[i * 61 % SIZE];
		mark();
	}
}
