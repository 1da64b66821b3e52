// Exceptions pass through a function that ends in a jump, and one that rethrows.
__attribute__((noipa)) int check(int n) {
	if (n & 1) throw n;
	return n + 100;
}
__attribute__((noipa)) int pass_on(int n) { return check(n); }
__attribute__((noipa)) int guard(int n) try { return pass_on(n) * 2; } catch (int) { throw; }

int main() {
	for (int n = 0; n < 4; n++) {
		try { guard(n); } catch (int) {}
		try { pass_on(n); } catch (int) {}
	}
}
