// Each mode has a bug. The lines that its bad value passes are marked with the mode's name, and the first with a star too.
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct account { long id, *balance; char owner[72]; };
static volatile size_t whole = sizeof(struct account);
static long *volatile shared;
static volatile long total;

APART static void spoil(struct account *a) {
	a->balance = (long *)0x18; // copies*
}
APART static void duplicate(struct account *to, struct account *from) {
	memcpy(to, from, whole); // copies
}
APART static long deposit(struct account *a) {
	return ++*a->balance; // copies input
}
static void copies(void) {
	struct account first = {0}, second;
	spoil(&first);
	duplicate(&second, &first);
	deposit(&second);
}

APART static void input(void) {
	struct account a;
	if (read(0, &a, 16) == 16) // input*
		deposit(&a);
}

APART static void *publish(void *unused) {
	shared = (long *)0x28; // threads*
	return unused;
}
APART static void threads(void) {
	pthread_t thread;
	pthread_create(&thread, NULL, publish, NULL);
	pthread_join(thread, NULL);
	total = *shared; // threads
}

static volatile int count;
APART static void set_count(void) {
	count = 7; // division* assertion*
}
APART static void division(void) {
	set_count();
	total = 1000 / (count - 7); // division
}
APART static void assertion(void) {
	set_count();
	assert(count != 7); // assertion
}

static void (*volatile handler)(void);
APART static void jump(void) {
	handler = (void (*)(void))0x38; // jump*
	handler();                      // jump
	total++;
}

APART static void fill(char *to) {
	memset(to, 'A', whole); // smash*
}
APART static void smash(void) {
	char name[8];
	fill(name);
} // smash

static void interrupt(int signal) { total += signal; }
APART static long *pointer(void) {
	return (long *)0x48; // signals*
}
APART static void signals(void) {
	signal(SIGUSR1, interrupt);
	long *kept = pointer(); // signals
	raise(SIGUSR1);
	total = *kept; // signals
}

// The store before the second mmap leaves the same value, and is not its origin.
APART static void remapped(void) {
	long *volatile *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*page = NULL;
	mmap((void *)page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0); // remapped*
	total = **page; // remapped
}

int main(int argc, char **argv) {
	static const struct { const char *name; void (*run)(void); } modes[] = {
		{"copies", copies}, {"input", input}, {"threads", threads}, {"division", division}, {"assertion", assertion},
		{"jump", jump}, {"smash", smash}, {"signals", signals}, {"remapped", remapped}, {"sound", set_count},
	};
	for (unsigned i = 0; argc > 1 && i < sizeof modes / sizeof *modes; i++)
		if (!strcmp(argv[1], modes[i].name))
			modes[i].run();
	return 0;
}
