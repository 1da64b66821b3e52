// An order book that crashes long after the mistake that dooms it.
#include <stdio.h>
#include <stdlib.h>

struct customer {
	const char *name;
	int orders;
};

struct order {
	char note[16];
	struct customer *customer;
};

static struct customer customers[] = {{"Ada", 0}, {"Grace", 0}, {"Edsger", 0}};

static void set_note(struct order *order, const char *text) {
	for (int i = 0; text[i]; i++)
		order->note[i] = text[i];
}

static void bill(struct order *order) {
	order->customer->orders++;
}

int main(void) {
	enum { count = 100000 };
	struct order *orders = calloc(count, sizeof *orders);
	for (int i = 0; i < count; i++) {
		orders[i].customer = &customers[i % 3];
		set_note(&orders[i], i == 31337 ? "leave it with next door" : "ring the bell");
	}
	for (int i = 0; i < count; i++)
		bill(&orders[i]);
	printf("%s has %d orders\n", customers[0].name, customers[0].orders);
	return 0;
}
