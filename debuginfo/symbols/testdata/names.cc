namespace shapes {
int area(int side) { return side * side; }
int area(int width, int height) { return width * height; }

template <typename T> struct Box {
	T side;
	T grow() { return ++side; }
};
}

int area() { return 0; }

int main() { return area() + shapes::Box<int>{}.grow() + shapes::Box<long>{}.grow(); }
