// Calls an IFUNC of its own, and one of the C library's that nothing else uses.
#include <math.h>

__attribute__((noipa)) static int plain(int n) { return n; }
__attribute__((noipa)) static int fancy(int n) { return n + 1; }
volatile int wants_plain;
static void *choose(void) { return wants_plain ? plain : fancy; }
int work(int) __attribute__((ifunc("choose")));

int main(int argc, char **argv) { return work(7) + work(8) + floor(argc + 0.5) - 18; }
