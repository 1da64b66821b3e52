// -O2: a virtual call goes to an object that has been deleted.
struct Listener {
	virtual int notify() { return 1; }
	virtual ~Listener() {}
};
static Listener *volatile registered;

__attribute__((noipa)) static void subscribe() {
	registered = new Listener; // allocated
}

__attribute__((noipa)) static void shut_down() {
	registered->~Listener();
	operator delete(registered); // BUG freed
	asm volatile("");
}

int main() {
	subscribe();
	shut_down();
	return registered->notify() + 1; // way
}
