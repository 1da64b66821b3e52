// Has functions for the debugger to call.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <map>
#include <pthread.h>
#include <string>
#include <sys/stat.h>
#include <unistd.h>
#include <vector>

struct Wide { long first, rest[60], last; };
struct Node { int value; Node *next; };
int level, calls;
Node *kept = new Node{1, nullptr};
volatile sig_atomic_t handled;

int current() { calls++; return level; }
Wide wide() { return {level, {}, 10L * level}; }
long span(Wide w) { return w.last - w.first; }
std::string banner() { return std::string(30 + level, '=') + "end"; }
std::vector<int> squares() { return {0, level, level * level}; }
Node *chain() { return new Node{level, new Node{level + 1, nullptr}}; }
int total(Node *n) { return n ? n->value + total(n->next) : 0; }
Node *spoil() { kept->value = 99; return new Node{0, kept}; }
int load(int *p) { return *p; }
int caught() { try { throw level; } catch (int n) { return n + 100; } }
int give_up() { abort(); }
long size_of(const char *path) { struct stat s; return stat(path, &s) ? -1 : s.st_size; }
int first_byte(const char *path) { FILE *f = fopen(path, "r"); int c = f ? fgetc(f) : -1; if (f) fclose(f); return c; }
int create(const char *path) { return open(path, O_WRONLY | O_CREAT, 0600); }
void visit() {}
void finished() {}
void *helper(void *) { visit(); return nullptr; }

int main() {
	for (level = 1; level <= 4; level++)
		visit(), (void)banner().size(), (void)banner().find("e");
	signal(SIGUSR1, [](int) { handled++; });
	pthread_t thread;
	pthread_create(&thread, nullptr, helper, nullptr);
	pthread_join(thread, nullptr);
	finished();
	raise(SIGUSR1);
	return handled;
}
