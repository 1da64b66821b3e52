// Functions with each kind of frame.
#include <alloca.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int leaf(int a, int b) { return a * b + 1; }

int leaf_with_frame(int n) {
	volatile int squares[40];
	for (int i = 0; i < 40; i++) squares[i] = i * i;
	return squares[n];
}

int tail_call(const char *text) { return puts(text + 1); }

int shrink_wrapped(const char *text) {
	if (!text) return -1;
	return puts(text) + puts(text + 1);
}

int variadic(const char *format, ...) {
	va_list args;
	va_start(args, format);
	int n = vprintf(format, args);
	va_end(args);
	return n;
}

void variadic_exit(int status, const char *format, ...) {
	va_list args;
	va_start(args, format);
	vprintf(format, args);
	exit(status);
}

struct six { int words[6]; };
int split_argument(int n, struct six s) { return printf("%p", (void *)&s) + s.words[n]; }

int large(void) {
	char line[70000];
	return fgets(line, sizeof line, stdin) ? atoi(line) : 0;
}

int resized(int n) {
	char *text = n > 100 ? malloc(n) : alloca(n);
	return fgets(text, n, stdin) ? puts(text) : 0;
}

double floats(double a, double b) { return atof("1") * a + atof("2") * b + 1.2345; }

int table(int n) {
	switch (n) {
	case 0: return puts("zero") + 1;
	case 1: return putchar('1') + 2;
	case 2: return getchar() + 3;
	case 3: abort();
	case 4: return rand() + 4;
	case 5: return fflush(stdout) + 5;
	}
	return n;
}

void forever(int (*poll)(void)) {
	for (;;) poll();
}

int main(int argc, char **argv) { exit(table(argc) + strlen(argv[0])); }
