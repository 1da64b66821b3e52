#include <string>

namespace geometry {
int made;
struct Shape {
	int sides;
};
struct Square : Shape {
	std::string name;
	int area(const int &side) { return side * side; }
};
template <typename T> T twice(T n) { return n + n; }
} // namespace geometry

int main() {
	geometry::made = 3;
	geometry::Square square{{4}, "a square with a long name"};
	return square.area(geometry::twice(3)) + geometry::twice(5L) != 46;
}
