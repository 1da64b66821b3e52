// -O0 -pthread: one thread deletes what another still uses, and the block is given out again.
#include <cstring>
#include <thread>

struct Session { long *hits; char name[32]; };
static long hits;
static Session *current;
static char *banner;

static void evict() {
	delete current; // BUG freed
	banner = new char[sizeof(Session)]; // allocated
	std::memset(banner, '*', sizeof(Session)); // way
}

int main() {
	current = new Session{&hits}; // allocated
	std::thread(evict).join();
	return ++*current->hits; // way
}
