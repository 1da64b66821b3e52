// The descriptors that calls are given.

static struct channel {
	int fd;
	int feed; // what is written here can be read from fd; or -1
} channels[64];
static int channel_count;

static int data_file, spare_file, epoll, raw_udp = -1, udp_port, message_queue, semaphores, segment, posix_queue;
// The first of three descriptors that renew_direct replaces.
enum { RENEWED = 200 };
static char noise[3 * PAGE];

// add leaves out what this kernel does not have.
static int add(int fd, int feed) {
	if (fd < 0)
		return fd;
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	if (feed >= 0)
		fcntl(feed, F_SETFL, fcntl(feed, F_GETFL) | O_NONBLOCK);
	channels[channel_count++] = (struct channel){fd, feed};
	return fd;
}

static void open_outside_files(void) {
	add(open("/dev/zero", O_RDONLY), -1);
	add(open("/proc/self/status", O_RDONLY), -1);
	must(mkdir("pts", 0700));
	if (mount("devpts", "pts", "devpts", 0, "newinstance,ptmxmode=600") == 0) {
		int master = must(open("pts/ptmx", O_RDWR | O_NOCTTY));
		must(unlockpt(master));
		add(master, must(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY)));
	}
}

static int make_file(const char *name, int size) {
	int fd = must(open(name, O_CREAT | O_RDWR, 0600));
	must(write(fd, noise, size));
	fsetxattr(fd, "user.a", noise, 100, 0);
	return fd;
}

static void open_files(void) {
	for (size_t i = 0; i < sizeof noise; i++)
		noise[i] = draw();
	data_file = add(make_file("data", 2 * PAGE + 77), -1);
	spare_file = make_file("spare", 0);
	close(make_file("short", 1 + below(2 * PAGE)));
	close(make_file("mapped", 3 * PAGE));
	add(open("short", O_RDONLY | O_DIRECT), -1);
	for (int i = 0; i < 3; i++)
		add(dup2(data_file, RENEWED + i), -1);
	must(symlink("a target whose name is not very short", "link"));
	must(mkdir("directory", 0700));
	for (int i = 0; i < 40; i++) {
		char name[200];
		sprintf(name, "directory/%0*d", 1 + (int)below(150), i);
		must(mknod(name, S_IFREG | 0600, 0));
	}
	add(open("directory", O_RDONLY), -1);
	int ends[2];
	must(pipe(ends));
	add(ends[0], ends[1]);
	add(ends[1], -1);
	must(pipe2(ends, O_DIRECT));
	add(ends[0], ends[1]);
	int counter = eventfd(0, 0), timer = timerfd_create(CLOCK_MONOTONIC, 0), watcher = inotify_init();
	add(counter, counter);
	timerfd_settime(add(timer, -1), 0, &(struct itimerspec){{0, 1000000}, {0, 1}}, 0);
	inotify_add_watch(add(watcher, spare_file), ".", IN_ALL_EVENTS);
}

static void open_queues(void) {
	message_queue = msgget(IPC_PRIVATE, 0600);
	semaphores = semget(IPC_PRIVATE, 50, 0600);
	segment = shmget(IPC_PRIVATE, PAGE, 0600);
	posix_queue = syscall(SYS_mq_open, "queue", O_CREAT | O_RDWR | O_NONBLOCK, 0600, (long[8]){0, 4, 64});
	epoll = must(epoll_create1(0));
	for (int i = 0; i < channel_count; i++)
		epoll_ctl(epoll, EPOLL_CTL_ADD, channels[i].fd, &(struct epoll_event){EPOLLIN | EPOLLOUT, {.u64 = draw()}});
}

// send_bad_sum sends a datagram that the kernel drops only once it has copied it out.
static void send_bad_sum(void) {
	struct {
		struct udphdr header;
		char data[400];
	} packet = {{.source = htons(9), .dest = udp_port, .len = htons(sizeof packet), .check = 1}};
	struct sockaddr_in to = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	sendto(raw_udp, &packet, sizeof packet, MSG_DONTWAIT, (void *)&to, sizeof to);
}

static int descriptor(void) { return one_in(40) ? ANY(-1, 999, AT_FDCWD) : channels[below(channel_count)].fd; }

// readable returns a descriptor that probably has input.
static int readable(void) {
	struct channel *c = &channels[below(channel_count)];
	if (raw_udp >= 0 && one_in(4))
		send_bad_sum();
	for (int n = below(4); n > 0 && c->feed >= 0; n--)
		(void)!write(c->feed, noise + below(PAGE), ANY(8, below(100), below(2 * PAGE)));
	if (c->feed < 0)
		lseek(c->fd, ANY(0, 0, 0, 512, PAGE), SEEK_SET);
	return c->fd;
}

static int pass(int fd) {
	int ends[2];
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof fd)];
	} control = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
	struct mmsghdr message = {{.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control}};
	memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
	must(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends));
	must(sendmsg(ends[0], &message.msg_hdr, 0));
	must(one_in(2) ? recvmsg(ends[1], &message.msg_hdr, 0) : recvmmsg(ends[1], &message, 1, 0, 0));
	close(ends[0]), close(ends[1]), close(fd);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
	return fd;
}

// renew_direct gets a descriptor with O_DIRECT in one of the ways that there are, and reads past its end.
static void renew_direct(void) {
	int later = one_in(2), fd = open("short", O_RDONLY | (later ? 0 : O_DIRECT)), renewed = RENEWED + below(3);
	if (fd < 0) // the file system does not have it
		return;
	if (one_in(2))
		fd = pass(fd);
	int copy = one_in(2) ? dup(fd) : fcntl(fd, F_DUPFD_CLOEXEC, 100);
	dup2(copy, renewed);
	if (later)
		fcntl(fd, F_SETFL, O_DIRECT);
	close(fd), close(copy);
	CALL(SYS_pread64, renewed, roomy() & -PAGE, PAGE * (1 + below(3)));
}
