// Each mode has values to ask about, or an unusual way to fail.
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct item { long *count; char name[24]; };
static volatile long seed, total;
static struct item *volatile kept;

APART static void sow(void) { seed = 41; }

APART static void use(long value) { total = value; }

APART static void optimized(void) {
	sow();
	long gone = seed;
	use(gone);
	long held = seed * 3;
	use(0);
	if (total == 0)
		abort();
	use(held);
}

APART static void first_owner(void) { kept = malloc(sizeof *kept); }
APART static void release(void) { free(kept); }

APART static void reuse(void) {
	first_owner();
	release();
	first_owner();
	total = *kept->count;
}

APART static void churn(void) {
	first_owner();
	struct item *stale = kept;
	release();
	for (int i = 0; i < 10000; i++)
		free(kept = malloc(sizeof *kept));
	total = *stale->count;
}

APART static void grow(void) {
	long *volatile *table = malloc(1 << 20);
	sow();
	table[5] = (long *)seed;
	table = realloc((void *)table, 64 << 20);
	total = *table[5];
}

APART static void overrun(char *block) { memset(block, 1, seed); }

APART static void corrupt(void) {
	sow();
	overrun(malloc(24));
	kept = malloc(1000);
}

APART static void report(int signal) { abort(); }

APART static void handled(void) {
	signal(SIGSEGV, report);
	sow();
	total = *(long *)seed;
}

APART static void text(void) {
	struct { char line[8]; long *volatile count; } form;
	total = read(0, form.line, 16);
	total = *form.count;
}

APART static void zero(char *digit) { *digit = '0'; }

APART static void spawn(char *self) {
	char digit[] = "1", *args[] = {self, "divide", digit, NULL};
	zero(digit);
	posix_spawn(NULL, self, NULL, NULL, args, NULL);
	wait(NULL);
}

int main(int argc, char **argv) {
	static const struct { const char *name; void (*run)(); } modes[] = {
		{"optimized", optimized}, {"reuse", reuse}, {"churn", churn}, {"grow", grow}, {"corrupt", corrupt},
		{"handled", handled}, {"text", text}, {"spawn", spawn},
	};
	if (argc > 2)
		return 100 / (argv[2][0] - '0');
	for (unsigned i = 0; i < sizeof modes / sizeof *modes; i++)
		if (!strcmp(argv[1], modes[i].name))
			modes[i].run(argv[0]);
	return 0;
}
