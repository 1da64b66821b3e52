// -O2: a misspelt key makes an entry of zero.
#include <map>
#include <string>

__attribute__((noipa)) static int size_of(std::map<std::string, int> &sizes) {
	return sizes["bacth"]; // BUG
}

int main() {
	std::map<std::string, int> sizes{{"batch", 8}, {"queue", 64}};
	int size = size_of(sizes); // way
	return 4096 / size; // way
}
