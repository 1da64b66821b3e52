// -O2: a view outlives its string's buffer.
#include <cassert>
#include <string>
#include <string_view>

__attribute__((noipa)) static void extend(std::string &text) {
	text += std::string(200, 'y'); // BUG freed
}

__attribute__((noipa)) static void check(std::string_view view) {
	assert(view[9] == 'x' && view[10] == 'x' && view[11] == 'x'); // way
}

int main() {
	std::string text(40, 'x'); // allocated
	std::string_view view = text;
	extend(text);
	check(view);
}
