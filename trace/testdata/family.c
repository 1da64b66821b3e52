// Calls mark in threads, children, a new program, and a library that comes and goes. argv[1] is that library.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

volatile long sink;

__attribute__((noipa)) void *mark(void *n) { return (void *)(sink = (long)n); }

int main(int argc, char **argv) {
	if (argc == 1) return mark((void *)5) == 0;
	pthread_t thread;
	mark((void *)1);
	pthread_create(&thread, NULL, mark, (void *)2);
	pthread_join(thread, NULL);
	if (fork() == 0) _exit(mark((void *)3) == 0);
	wait(NULL);
	if (vfork() == 0) {
		mark((void *)4);
		execl(argv[0], argv[0], NULL);
		_exit(1);
	}
	wait(NULL);
	for (long n = 6; n <= 7; n++) {
		void *library = dlopen(argv[1], RTLD_NOW);
		((void (*)(long))dlsym(library, "plugged_in"))(n);
		dlclose(library);
	}
	mark((void *)8);
	return 0;
}
