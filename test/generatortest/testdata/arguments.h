// Arguments, each made from a letter.

static long iovecs(long count) {
	struct iovec parts[8];
	for (int i = 0; i < count; i++)
		parts[i] = (struct iovec){(void *)pointer(), length()};
	return put(pointer(), parts, count * sizeof *parts);
}

static struct msghdr message(int sends) {
	long count = below(4);
	struct msghdr header = {.msg_iov = (void *)iovecs(count), .msg_iovlen = count};
	if (!sends && one_in(2))
		header.msg_name = (void *)pointer(), header.msg_namelen = length();
	if (!sends && one_in(2))
		header.msg_control = (void *)pointer(), header.msg_controllen = length();
	return header;
}

static long messages(int sends) {
	struct mmsghdr all[3];
	for (size_t i = 0; i < LENGTH(all); i++)
		all[i] = (struct mmsghdr){message(sends), -1};
	return put(pointer(), all, sizeof all);
}

static long polled(void) {
	struct pollfd all[8];
	for (size_t i = 0; i < LENGTH(all); i++)
		all[i] = (struct pollfd){descriptor(), POLLIN | POLLOUT, -1};
	return put(pointer(), all, sizeof all);
}

static long path(void) {
	static const char *const paths[] = {"data", "link", "directory", ".", "", "missing", "short"};
	return one_in(30) ? pointer() : (long)paths[below(LENGTH(paths))];
}

static long timeout(void) { return PUT(struct timespec, 0, ANY(0, 1000, 300000)); }

// argument returns the argument that a letter stands for. A digit stands for itself.
static long argument(char letter) {
	static __thread long parts;
	switch (letter) {
	case 'f': return descriptor();
	case 'r': return readable();
	case 'd': return data_file;
	case 'e': return epoll;
	case 'p': return pointer();
	case 'P': return one_in(2) ? 0 : pointer();
	case 'l': return length();
	case 'L': return PUT(int, ANY(length(), 16, 128));
	case 'n': return ANY(below(4), below(20));
	case 'u': return below(4);
	case '8': return ANY(8, 8, 8, below(9));
	case 'x': return flags();
	case 'w': return ANY(0, 0, MSG_PEEK, MSG_TRUNC, MSG_OOB, MSG_WAITALL, MSG_ERRQUEUE, flags());
	case 'o': return ANY(0, 0, 512, below(3 * PAGE), -1);
	case 'O': return one_in(3) ? 0 : PUT(long, below(3 * PAGE));
	case 's': return path();
	case 'a': return (long)"user.a";
	case 'c': return AT_FDCWD;
	case 't': return timeout();
	case 'T': return PUT(struct timeval, 0, ANY(0, 300));
	case 'v': return iovecs(parts = below(6));
	case 'V': return parts;
	case 'm': return ({ struct msghdr header = message(0); put(pointer(), &header, sizeof header); });
	case 'M': return messages(0);
	case 'S': return messages(1);
	case 'y': return polled();
	case 'Y': return below(9);
	case 'b': return one_in(3) ? 0 : PUT(long, draw() & ((1L << channels[channel_count / 2].fd) - 8));
	case 'B': return ANY(below(64), 64);
	case 'i': return getpid();
	case 'I': return PUT(struct iovec, noise, length());
	case 'k': return PUT(struct flock, .l_type = F_WRLCK);
	case 'K': return ANY(F_GETLK, F_OFD_GETLK, F_GETOWN_EX, F_GET_RW_HINT, F_GETFL, F_GETPIPE_SZ, 17, 1027, 1028, 1039);
	case 'h': return PUT(long, ANY(0x20080522, 0x19980330, 0));
	case 'H': return PUT(int, below(200));
	case 'g': return ANY(PR_GET_NAME, PR_GET_PDEATHSIG, PR_GET_TSC, PR_GET_CHILD_SUBREAPER, PR_GET_TID_ADDRESS, PR_GET_TIMING, 0x41555856);
	case 'G': return ANY(0x1003, 0x1004, 0x1011, 0x1021, 0x1022, 0x1024, 0x5005);
	case 'q': return msgsnd(message_queue, noise, below(200), IPC_NOWAIT), message_queue;
	case 'Q': return syscall(SYS_mq_timedsend, posix_queue, noise, below(64), 3, 0), posix_queue;
	case 'N': return IPC_NOWAIT | ANY(0, MSG_NOERROR, MSG_NOERROR, MSG_COPY, flags());
	case 'j': return semaphores;
	case 'J': return segment;
	case 'z': return ANY(IPC_STAT, IPC_STAT, IPC_INFO, 11, 12, 13, 14, 15, 18, 19, 20);
	case 'Z': return ({ long set = 1L << (SIGUSR2 - 1); raise(SIGUSR2), put(pointer(), &set, sizeof set); });
	case 'U': return ({ long request[4] = {24, -1}; put(pointer(), request, sizeof request); });
	case 'C': return ({ long range[2] = {0, PAGE}; put(pointer(), range, sizeof range); });
	case 'A': return ({ long where[2] = {pointer(), length() & 0xffffffff}; put(pointer(), where, sizeof where); });
	case 'R': return pointer() & -PAGE;
	case 'E': return ANY(AF_UNIX, AF_UNIX, AF_INET);
	}
	return letter - '0';
}
