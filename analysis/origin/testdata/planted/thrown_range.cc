// -O2 -pthread: a thread picks a page that `at` refuses, and nothing catches the exception.
#include <array>
#include <thread>

static std::array<int, 8> pages;
static volatile unsigned long wanted;

static void choose() {
	wanted = 99; // BUG
}

int main() {
	std::thread(choose).join();
	return pages.at(wanted); // way
}
