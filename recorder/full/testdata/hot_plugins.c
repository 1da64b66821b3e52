// Runs each library that is named until it is hot, and unloads it, so that the next takes its addresses.
// It execs itself from the last one's loop.
#include <asm/prctl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

// The test sets warming for as long as it wants the loop to go on.
volatile int warming;

__attribute__((noinline)) void mark(void) { asm volatile(""); }

int main(int argc, char **argv) {
	unsigned long gs = 1;
	if (argc == 1) return syscall(SYS_arch_prctl, ARCH_GET_GS, &gs) || printf("gs %lx\n", gs) < 0;
	void *first = 0;
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		unsigned long (*work)(int) = dlsym(library, "work");
		if (i == 1) first = work;
		if (work != first) return 1;
		printf("%lx\n", work(1000));
		do work(1000);
		while (warming);
		mark();
		printf("%lx\n", work(1000));
		fflush(stdout);
		if (i < argc - 1) dlclose(library);
	}
	execl(argv[0], argv[0], NULL);
	return 1;
}
