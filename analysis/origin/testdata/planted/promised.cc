// -O2: a thread's result comes through a future and a lambda's capture.
#include <functional>
#include <future>
#include <vector>

__attribute__((noipa)) static void choose(size_t *slot) {
	*slot = 12; // BUG
}

int main() {
	auto later = std::async(std::launch::async, [] { // way
		size_t slot;
		choose(&slot);
		return slot; // way
	});
	std::vector<int> values(10);
	size_t slot = later.get(); // way
	std::function<int()> get = [slot, &values] { return values.at(slot); }; // way
	return get(); // way
}
