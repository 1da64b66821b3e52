// Calls visit argv[1] times on each of two threads, with something of each kind to read.
#include <pthread.h>
#include <stdlib.h>

struct node {
	int id;
	const char *name;
	struct node *next;
};

struct node nodes[3] = {{10, "ten", &nodes[1]}, {20, 0, &nodes[2]}, {30, "thirty", &nodes[0]}};
long squares[8] = {0, 1, 4, 9, 16, 25, 36, 49}, *middle = &squares[4];
long rounds;
volatile long sink;
__thread long latest;

__attribute__((noipa)) void visit(long i, int offset, struct node *node, double half) { sink = i + offset + node->id + half; }

__attribute__((noipa)) int descend(long i, int depth) {
	if (depth) return descend(i, depth - 1) ^ sink;
	latest = i;
	visit(i, i % 7 - 3, &nodes[i % 3], i / 2.0);
	return sink;
}

void *work(void *unused) {
	for (long i = 0; i < rounds; i++) descend(i, i % 3);
	return unused;
}

int main(int argc, char **argv) {
	pthread_t other;
	rounds = atol(argv[1]);
	pthread_create(&other, 0, work, 0);
	work(0);
	return pthread_join(other, 0);
}
