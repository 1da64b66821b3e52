// Small classes, of which only the trivial are returned in registers.
#define GIVE(type) \
	__attribute__((noipa)) type give_##type(int n) { return type(n); }

volatile int sink;

struct trivial { int n; trivial(int n) : n(n) {} trivial(const trivial &) = default; };
struct destroyed { int n; destroyed(int n) : n(n) {} ~destroyed() { sink = n; } };
struct copied { int n; copied(int n) : n(n) {} copied(const copied &other) : n(other.n) {} };
struct holder { destroyed inner; holder(int n) : inner(n) {} };
struct base { int b = 0; };
struct shared : virtual base { int n; shared(int n) : n(n) {} };

GIVE(trivial)
GIVE(destroyed)
GIVE(copied)
GIVE(holder)
GIVE(shared)

int main() { give_trivial(1), give_destroyed(2), give_copied(3), give_holder(4), give_shared(5); }
