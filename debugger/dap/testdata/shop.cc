// Takes ten orders in a second thread, into containers. Given an argument, it then crashes.
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

struct Order {
	int id;
	int total;
};

std::vector<Order> orders;
std::map<std::string, int> prices{{"apple", 10}, {"bread", 25}};

void take(int i) {
	orders.push_back({i, 0});
	orders.back().total = i * prices["apple"];
}

void serve() {
	std::string name = "corner shop";
	for (int i = 0; i < 10; i++) {
		take(i);
	}
	prices["bread"] = 30;
	printf("%s has %zu orders\n", name.c_str(), orders.size());
}

int main(int argc, char **) {
	std::thread clerk(serve);
	clerk.join();
	Order *first = argc > 1 ? nullptr : &orders[0];
	return first->total;
}

int sum(const std::vector<Order> &all) {
	int total = 0;
	for (const Order &order : all) total += order.total;
	return total;
}

struct {
	int kind;
	union { int count; unsigned mask; };
} tagged = {1, {2}};

// As a map, this has more elements than Python can count.
long ones[6] = {-1, -1, -1, -1, -1, -1};
auto *unbuilt = (decltype(prices) *)ones;

// As a vector, this has a billion elements.
long rubbish[32] = {(long)rubbish, (long)rubbish + (8L << 30), (long)rubbish + (8L << 30)};
