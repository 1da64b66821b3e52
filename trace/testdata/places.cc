// Calls each function once, for the ways to name one.
#include <string>

#define KEPT __attribute__((noipa))

namespace shop {
struct Till {
	KEPT int add(const char *name, unsigned count) const { return name[0] + count; }
	KEPT int add(const std::string &name) { return name.size(); }
	KEPT int operator*(long) { return 3; }
	KEPT ~Till() {}
};
template <typename T> KEPT T twice(T n) { return n + n; }
KEPT std::string receipt(void) { return "r"; }
} // namespace shop

extern "C" {
KEPT int parse_head(int n) { return n; }
KEPT int parse_tail(int n) {
	if (n) goto out;
	n++;
out:
	return n; // OUT
}
}

int main() {
	shop::Till till;
	till.add("tea", 2), till.add(shop::receipt()), till * 2;
	return shop::twice(parse_head(0)) + parse_tail(1) - 1; // LAST
}
