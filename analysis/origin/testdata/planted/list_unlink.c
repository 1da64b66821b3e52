// -O2: a node is freed and left in its list.
#include <stdlib.h>

struct node { struct node *next; long *value; };

__attribute__((noipa)) static struct node *push(struct node *head, long *value) {
	struct node *n = malloc(sizeof *n); // allocated way
	n->next = head;
	n->value = value;
	return n;
}

__attribute__((noipa)) static void drop_second(struct node *head) {
	free(head->next); // BUG freed
}

int main(void) {
	static long one = 1;
	struct node *head = 0;
	for (int i = 0; i < 5; i++) head = push(head, &one);
	drop_second(head);
	long sum = 0;
	for (struct node *n = head; n; n = n->next)
		sum += *n->value; // way
	return sum;
}
