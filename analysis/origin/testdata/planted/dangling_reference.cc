// -O0: a reference into a vector outlives its storage.
#include <vector>

struct Item { long *stock; };
static long stock = 3;

int main() {
	std::vector<Item> items;
	items.push_back({&stock}); // allocated
	Item &first = items.front();
	items.push_back({&stock}); // BUG freed
	return *first.stock; // way
}
