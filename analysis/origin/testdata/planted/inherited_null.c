// -O0: a forked worker inherits a pointer that its parent has cleared.
#include <sys/wait.h>
#include <unistd.h>

struct settings { const char *root; };
static struct settings settings = {"/"};

static void reload(void) {
	settings.root = 0; // BUG
}

static int serve(void) {
	const char *root = settings.root; // way
	return root[0]; // way
}

int main(void) {
	reload();
	if (fork() == 0) // way
		_exit(serve());
	wait(0);
	return 0;
}
