// -O2 -fstack-protector-strong: the stack protector notices an overflow.
#include <stdio.h>
#include <string.h>

static volatile size_t length = 48;

__attribute__((noipa)) static void pad(char *field) {
	memset(field, ' ', length); // BUG
	field[0] = 0;
}

__attribute__((noipa)) static void greet(void) {
	char name[16];
	pad(name);
	puts(name);
} // way

int main(void) {
	greet();
	return 0;
}
