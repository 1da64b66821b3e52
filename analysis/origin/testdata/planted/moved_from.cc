// -O2: a unique_ptr is used after it was moved from.
#include <memory>
#include <vector>

struct Engine { virtual int start() { return 1; } };
struct Car { std::unique_ptr<Engine> engine = std::make_unique<Engine>(); }; // way

__attribute__((noipa)) static void salvage(Car &car, std::vector<std::unique_ptr<Engine>> &shelf) {
	shelf.push_back(std::move(car.engine)); // BUG
}

int main() {
	std::vector<Car> cars(3);
	std::vector<std::unique_ptr<Engine>> shelf;
	salvage(cars[1], shelf);
	cars.resize(100); // way
	int started = 0;
	for (auto &car : cars)
		started += car.engine->start(); // way
	return started;
}
