// The memory that calls are given.

// A letter for each page: writable, read-only, inaccessible, unmapped, a guard, of a file, and beyond that file's end.
static const char layout[] = "-wwwwwwnwwwrwww-wwwgwwfe-";
enum { ARENA_PAGES = sizeof layout - 1, PLAYGROUND_PAGES = 24 };
static char *const arena = (char *)0x200000000;
// The mappings of the playground keep changing.
static char *const playground = (char *)0x200800000;

static int is_writable(char kind) { return kind == 'w' || kind == 'f'; }

static void map_arena(void) {
	int file = must(open("tail", O_CREAT | O_WRONLY, 0600));
	must(write(file, layout, sizeof layout));
	close(file);
	file = must(open("tail", O_RDONLY));
	for (int i = 0; i < ARENA_PAGES; i++) {
		char kind = layout[i], *page = arena + i * PAGE;
		if (kind == 'f')
			must(mmap(page, 2 * PAGE, RW, MAP_PRIVATE | MAP_FIXED, file, 0));
		else if (kind != '-' && kind != 'e')
			must(mmap(page, PAGE, kind == 'n' ? 0 : kind == 'r' ? PROT_READ : RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
		if (kind == 'g')
			madvise(page, PAGE, GUARD_INSTALL); // since Linux 6.13
	}
	close(file);
}

// scramble_arena makes it likely that whatever the kernel writes is a change.
static void scramble_arena(void) {
	uint64_t pattern = draw() << 11 | 0x8101010101010101;
	for (int i = 0; i < ARENA_PAGES; i++)
		for (int n = 0; is_writable(layout[i]) && n < PAGE / 8; n++)
			((uint64_t *)(arena + i * PAGE))[n] = pattern;
}

static uint64_t sum_page(const char *page, uint64_t sum) {
	for (int n = 0; n < PAGE / 8; n++)
		sum = sum * 31 + ((const volatile uint64_t *)page)[n];
	return sum;
}

static uint64_t sum_arena(void) {
	uint64_t sum = 0;
	for (int i = 0; i < ARENA_PAGES; i++)
		if (is_writable(layout[i]))
			sum = sum_page(arena + i * PAGE, sum);
	return sum;
}

// roomy returns an address with three writable pages after it.
static long roomy(void) { return (long)arena + PAGE + below(3 * PAGE / 8) * 8; }

// edge returns an address where writable memory ends or begins.
static long edge(void) {
	for (;;) {
		int i = 1 + below(ARENA_PAGES - 1);
		if (is_writable(layout[i - 1]) != is_writable(layout[i]) && (is_writable(layout[i - 1]) || layout[i - 1] == 'r'))
			return (long)arena + i * PAGE;
	}
}

static long pointer(void) {
	if (one_in(25))
		return ANY(0, 0, 8, -PAGE, 0x7ffffffff000, (long)playground + below(PLAYGROUND_PAGES * PAGE));
	if (one_in(3))
		return edge() - ANY(below(9), 4 * below(20), below(300), below(3 * PAGE), 512 * below(17));
	return ANY(roomy(), roomy(), roomy() + below(8), roomy() & -PAGE);
}

// put stores as much of a value as lies in the arena's accessible pages.
static long put(long addr, const void *value, size_t size) {
	static pthread_mutex_t unprotecting = PTHREAD_MUTEX_INITIALIZER;
	for (size_t done = 0, part; done < size; done += part) {
		char *at = (char *)addr + done, *page = (char *)((long)at & -PAGE);
		size_t index = ((uintptr_t)at - (uintptr_t)arena) / PAGE;
		part = page + PAGE - at < size - done ? page + PAGE - at : size - done;
		if (index < ARENA_PAGES && is_writable(layout[index]))
			memcpy(at, value + done, part);
		if (index >= ARENA_PAGES || layout[index] != 'r')
			continue;
		pthread_mutex_lock(&unprotecting);
		mprotect(page, PAGE, RW);
		memcpy(at, value + done, part);
		mprotect(page, PAGE, PROT_READ);
		pthread_mutex_unlock(&unprotecting);
	}
	return addr;
}

#define PUT(type, ...) ({ type value = {__VA_ARGS__}; put(pointer(), &value, sizeof value); })
