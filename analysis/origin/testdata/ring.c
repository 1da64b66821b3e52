// A bad pointer is copied to and fro more often than anyone would wait for.
static int *volatile ring[2];

int main(void) {
	for (int i = 0; i < 100000; i++) {
		ring[~i & 1] = ring[i & 1];
		for (volatile int k = 0; k < 50; k++) {}
	}
	return *ring[0];
}
