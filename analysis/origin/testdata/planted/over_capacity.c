// -O0: an assertion compares two variables.
#include <assert.h>

struct buffer { int used, capacity; };

static void reserve(struct buffer *buffer, int capacity) { // way
	buffer->capacity = capacity / 8; // BUG
}

static void fill(struct buffer *buffer) {
	buffer->used = 40; // way
}

int main(void) {
	struct buffer buffer;
	reserve(&buffer, 64); // way
	fill(&buffer);
	assert(buffer.used <= buffer.capacity); // way
	return 0;
}
