// Calls visit as often as its argument says, between begin and end, and then spins as long.
#include <stdlib.h>

#define KEEP __attribute__((noipa))

volatile unsigned long table[1024], written_once;
unsigned char noise[16 << 20];

KEEP void begin(void) {}
KEEP void end(void) {}
KEEP void visit(unsigned long i) { table[i % 1024] += table[i * 7 % 1024] ^ i; }

KEEP void spin(unsigned long count) {
	for (unsigned long i = 0; i < count; i++)
		table[0] += i;
}

int main(int argc, char **argv) {
	unsigned long count = strtoul(argv[1], NULL, 0);
	for (unsigned long i = 0; argc > 2 && i < sizeof noise; i++)
		noise[i] = i * 2654435761 >> 13;
	begin();
	written_once = 1;
	for (unsigned long i = 0; i < count; i++)
		visit(i);
	end();
	spin(count);
	return 0;
}
