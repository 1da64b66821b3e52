// Loads the libraries that its arguments name, and unloads any that has the function closed. With PLUGIN, it is one of them.
#ifdef PLUGIN
int NAME(int n) { return n + 1; }
#else
#include <dlfcn.h>

void loaded(void) {}

int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		int (*closed)(int) = dlsym(library, "closed");
		if (closed) closed(i), dlclose(library);
	}
	loaded();
	return 0;
}
#endif
