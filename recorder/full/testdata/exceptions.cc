// Exceptions through destructors and templates; with an argument, in several threads.
#include <cstdio>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static std::mutex lock;
static std::map<std::string, long> counts;

struct Count {
	const char *name;
	~Count() { std::lock_guard<std::mutex> held(lock); counts[name]++; }
};

static long descend(int depth) {
	Count count{"frames"};
	if (depth == 0) throw std::runtime_error("bottom " + std::to_string(depth));
	return descend(depth - 1) + 1;
}

static void attempt(int rounds) {
	for (int i = 0; i < rounds; i++) try {
		descend(i % 5);
	} catch (const std::exception &error) {
		Count count{error.what()};
	}
}

extern "C" __attribute__((noinline)) void done() { asm volatile(""); }

int main(int argc, char **) {
	std::vector<std::thread> threads;
	for (int i = 0; argc > 1 && i < 4; i++) threads.emplace_back(attempt, 5000);
	attempt(1);
	for (auto &thread : threads) thread.join();
	done();
	for (auto &[name, count] : counts) std::printf("%s %ld\n", name.c_str(), count);
}
