// Many kinds of type and location in little code. It is read, never run.
namespace shapes {
enum colour { RED, GREEN = 5 };
struct base {
	int id;
};
static inline long twice(long n) { return 2 * n + 1; }
}

typedef struct item : shapes::base {
	const char *label;
	item *next;
	unsigned flags : 3;
	int delta : 5;
	shapes::colour colour;
	union {
		short pair[2];
		float weight;
	};
} item;

item all[2];
__thread int per_thread;
long outside(long, item &);

extern "C" long visit(int n, item *p) {
	struct { long first, second; } parts = {n, shapes::twice(p->id)};
	for (; p; p = p->next) {
		parts.first += outside(parts.second, *p);
		per_thread += p->delta;
	}
	return outside(parts.first, all[1]);
}
