// As a library, thread-local variables. As a program, two threads that use those of argv[1], and errno.
#ifdef LIBRARY
__thread long exported = 5;
static __thread volatile int hidden = 6;

void change(int n) { exported += n, hidden += n; }
#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static void (*change)(int);

static void *work(void *n) {
	change((long)n);
	n == (void *)1 ? close(-1) : chdir("");
	change(0);
	return n;
}

int main(int argc, char **argv) {
	pthread_t other;
	change = dlsym(dlopen(argv[1], RTLD_NOW), "change");
	work((void *)1);
	pthread_create(&other, 0, work, (void *)10);
	return pthread_join(other, 0);
}
#endif
