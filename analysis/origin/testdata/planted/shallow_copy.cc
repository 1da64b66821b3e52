// -O2: a class with no copy constructor frees its array twice.
struct Buffer { // allocated way
	int *data = new int[20];
	__attribute__((noipa)) ~Buffer() {
		delete[] data; // freed way
	}
};

__attribute__((noipa)) static void inspect(const Buffer &buffer) {
	Buffer copy = buffer; // way
} // way

int main() {
	Buffer *buffer = new Buffer; // way
	inspect(*buffer);
	delete[] buffer->data; // BUG freed
}
