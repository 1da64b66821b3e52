// -O0: text from standard input overflows a field.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct order { char note[16]; long *price; };
static long price = 5;

static void set_note(struct order *order, const char *text) {
	strcpy(order->note, text); // BUG
}

int main(void) {
	char line[64] = "";
	struct order order = {.price = &price};
	if (read(0, line, sizeof line - 1) > 0) // way
		set_note(&order, line);
	return *order.price; // way
}
