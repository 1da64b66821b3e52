// Calls on ranges of unlike mappings, which tend to fail half way.

static __thread sigjmp_buf *probing;

static void on_fault(int number) {
	if (probing)
		siglongjmp(*probing, 1);
	signal(number, SIG_DFL);
}

// use_playground sums what can be read, and changes some of what can be written.
static void use_playground(void) {
	sigjmp_buf back;
	for (int n = 0; n < 4; n++) {
		volatile char *page = playground + below(PLAYGROUND_PAGES) * PAGE;
		probing = &back;
		if (sigsetjmp(back, 0) == 0) {
			show_sum(page[0] + page[PAGE - 1]);
			page[0] = page[PAGE - 1] = draw() | 1;
		}
		probing = 0;
	}
}

static long some_pages(void) { return (1 + below(8)) * PAGE - ANY(0, 0, 0, 1); }

static long some_page(void) { return (long)playground + below(PLAYGROUND_PAGES - 8) * PAGE + one_in(40); }

static long protection(void) { return ANY(RW, RW, RW, RW, PROT_READ, PROT_NONE); }

static void map_some(void) {
	int fd = open("mapped", O_RDONLY);
	switch (below(7)) {
	case 0: // which mprotect cannot make writable
		CALL(SYS_mmap, some_page(), PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0);
		break;
	case 1:
		CALL(SYS_mmap, some_page(), PAGE * (1 + below(3)), protection(), MAP_PRIVATE | MAP_FIXED, fd, 0);
		break;
	case 2: // which the file refuses, perhaps once the old mapping has gone
		close(fd);
		fd = socket(AF_UNIX, SOCK_STREAM, 0);
		CALL(SYS_mmap, some_page(), some_pages(), PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0);
		break;
	default:
		long at = CALL(SYS_mmap, some_page(), some_pages(), protection(), MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		if (at != -1)
			syscall(SYS_getrandom, at, 3 * PAGE, 0);
	}
	close(fd);
}

// move_with_holes moves several mappings at once, which Linux 6.17 allows, onto others.
static void move_with_holes(void) {
	long from = (long)playground, to = from + 8 * PAGE;
	CALL(SYS_mmap, from, 12 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	syscall(SYS_getrandom, from, 12 * PAGE, 0);
	CALL(SYS_munmap, from + (1 + below(3)) * PAGE, PAGE);
	CALL(SYS_mremap, from, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to);
}

static void change_mappings(void) {
	long size = some_pages();
	switch (below(13)) {
	case 12:
		move_with_holes();
		break;
	case 0:
		CALL(SYS_munmap, some_page(), PAGE);
		break;
	case 1:
		CALL(ANY(SYS_mlock, SYS_munlock), some_page(), PAGE);
		break;
	case 2 ... 3:
		CALL(ANY(SYS_mprotect, SYS_pkey_mprotect), some_page(), size, protection(), -1);
		break;
	case 4 ... 6:
		CALL(SYS_madvise, some_page(), size, ANY(MADV_DONTNEED, MADV_DONTNEED, MADV_FREE, MADV_FREE, MADV_REMOVE, 24, MADV_WIPEONFORK, MADV_KEEPONFORK,
		     MADV_DONTFORK, MADV_DOFORK, MADV_COLD, 22, 23, GUARD_INSTALL, GUARD_REMOVE, GUARD_REMOVE, 77));
		break;
	case 7:
		CALL(SYS_mremap, some_page(), size, one_in(2) ? size : some_pages(), ANY(0, MREMAP_MAYMOVE | MREMAP_FIXED, MREMAP_MAYMOVE | MREMAP_FIXED), some_page());
		break;
	default:
		map_some();
	}
	use_playground();
}
