// Usage: reloads PATH BUILD... It moves each build to the path, and loads, calls and unloads all but the last.
// With BUILD, it is one of them.
#ifdef BUILD
char table[BUILD];
#if BUILD > 1
int before(int n) { return n * n + n / 3; }
#endif
#if BUILD > 2
int further(int n) { return n % 7 + n / 5; }
#endif
int plug(int round) { return table[0] += round; }
#else
#include <dlfcn.h>
#include <stdio.h>

void done(void) {}

int main(int argc, char **argv) {
	for (int i = 2; i < argc; i++) {
		if (rename(argv[i], argv[1])) return 1;
		if (i == argc - 1) break;
		void *library = dlopen(argv[1], RTLD_NOW);
		((int (*)(int))dlsym(library, "plug"))(i - 1);
		dlclose(library);
	}
	done();
	return 0;
}
#endif
