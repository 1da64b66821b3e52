// Sockets and their options.

enum { MPTCP = 262, MPTCP_LEVEL = 284 };
static int mptcp = -1, udp = -1, ipv6 = -1, tcp;

static struct sockaddr_storage bind_loopback(int fd, int family) {
	struct sockaddr_storage address = {family};
	((struct sockaddr_in *)&address)->sin_addr.s_addr = family == AF_INET ? htonl(INADDR_LOOPBACK) : 0;
	((struct sockaddr_in6 *)&address)->sin6_addr = family == AF_INET6 ? in6addr_loopback : in6addr_any;
	bind(fd, (void *)&address, sizeof address);
	getsockname(fd, (void *)&address, &(socklen_t){sizeof address});
	return address;
}

static int add_connected(int family, int type, int protocol) {
	int server = socket(family, type, protocol), client = socket(family, type, protocol);
	struct sockaddr_storage address = bind_loopback(server, family);
	listen(server, 1);
	if (connect(client, (void *)&address, sizeof address))
		return -1;
	if (family == AF_INET && type == SOCK_DGRAM)
		udp_port = ((struct sockaddr_in *)&address)->sin_port;
	add(client, -1);
	return add(type == SOCK_STREAM ? accept(server, 0, 0) : server, client);
}

// open_sockets leaves out datagrams unless asked, since they change how every call is recorded.
static void open_sockets(int datagrams) {
	int on = 1, ends[2];
	for (int i = 0; i < 3; i++) {
		must(socketpair(AF_UNIX, (int[]){SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET}[i], 0, ends));
		setsockopt(add(ends[0], ends[1]), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
	}
	struct sock_filter accept_all[6] = {[5] = {BPF_RET, 0, 0, -1}};
	setsockopt(ends[0], SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){LENGTH(accept_all), accept_all}, sizeof(struct sock_fprog));
	tcp = add_connected(AF_INET, SOCK_STREAM, 0);
	ipv6 = add_connected(AF_INET6, SOCK_STREAM, 0);
	mptcp = add_connected(AF_INET, SOCK_STREAM, MPTCP);
	if (!datagrams)
		return;
	udp = add_connected(AF_INET, SOCK_DGRAM, 0);
	ipv6 = add_connected(AF_INET6, SOCK_DGRAM, 0);
	raw_udp = socket(AF_INET, SOCK_RAW, IPPROTO_UDP);
	setsockopt(udp, SOL_IP, IP_PKTINFO, &on, sizeof on);
	setsockopt(udp, SOL_SOCKET, SO_TIMESTAMP, &on, sizeof on);
	for (int source = 1; source < 4; source++) {
		struct ip_mreq_source group = {{htonl(0xe0000063)}, {htonl(INADDR_LOOPBACK)}, {htonl(INADDR_LOOPBACK + source)}};
		setsockopt(udp, SOL_IP, IP_ADD_SOURCE_MEMBERSHIP, &group, sizeof group);
	}
}

static void socket_option(void) {
	long level = ANY(SOL_SOCKET, SOL_SOCKET, SOL_IP, SOL_IPV6, SOL_TCP, SOL_UDP, MPTCP_LEVEL), name = level == MPTCP_LEVEL ? below(6) : below(106);
	if (one_in(4)) { // on a socket that nothing else needs
		int fd = socket(ANY(AF_INET, AF_INET6), SOCK_STREAM, 0);
		CALL(SYS_setsockopt, fd, level, name, PUT(long, below(3)), ANY(4, 4, 8, below(64)));
		close(fd);
		return;
	}
	CALL(SYS_getsockopt, descriptor(), level, name, pointer(), argument('L'));
}

// nested_option uses those that write beyond the length given, or through pointers in the value.
static void nested_option(void) {
	enum { FLOW_LABELS = 32, FULL_INFO = 4 };
	struct { uint32_t tcp_kernel, tcp_user, flow_kernel, flow_user, flows, room; long flow_array, tcp_array; } full = {0, 64, 0, 64, 0, 1, pointer(), pointer()};
	struct ip_msfilter sources = {{htonl(0xe0000063)}, {htonl(INADDR_LOOPBACK)}, 0, 3};
	struct group_filter group = {1, .gf_numsrc = 3};
	struct { struct in6_addr to; uint32_t label; uint8_t action, share; uint16_t create, expires, linger, unused[2]; } label = {IN6ADDR_LOOPBACK_INIT, 0, 0, 1, 1};
	*(struct sockaddr_in *)&group.gf_group = (struct sockaddr_in){AF_INET, 0, sources.imsf_multiaddr};
	switch (below(6)) {
	case 0:
		CALL(SYS_getsockopt, mptcp, MPTCP_LEVEL, FULL_INFO, put(pointer(), &full, sizeof full), PUT(int, sizeof full));
		break;
	case 1:
		CALL(SYS_getsockopt, udp, SOL_IP, IP_MSFILTER, put(pointer(), &sources, sizeof sources), PUT(int, IP_MSFILTER_SIZE(0)));
		break;
	case 2:
		CALL(SYS_getsockopt, udp, SOL_IP, MCAST_MSFILTER, put(pointer(), &group, sizeof group), PUT(int, GROUP_FILTER_SIZE(0)));
		break;
	case 3:
		CALL(SYS_setsockopt, ipv6, SOL_IPV6, FLOW_LABELS, put(pointer(), &label, sizeof label), sizeof label);
		break;
	case 4:
		CALL(SYS_getsockopt, descriptor(), SOL_SOCKET, SO_GET_FILTER, pointer(), PUT(int, 6));
		break;
	default:
		struct sockaddr_storage address;
		int server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
		address = bind_loopback(server, AF_INET);
		listen(server, 1);
		connect(client, (void *)&address, sizeof address);
		close(CALL(ANY(SYS_accept, SYS_accept4), server, pointer(), argument('L'), 0));
		close(server), close(client);
	}
}

// replace_firewall puts the namespace's empty filter table in its own place, which hands back the old counters.
static void replace_firewall(void) {
	enum { GET_INFO = 64, GET_ENTRIES = 65, SET_REPLACE = 64 };
	struct { char name[32]; unsigned hooks, entry[5], underflow[5], entries, size; } info = {"filter"};
	struct { char name[32]; unsigned size; long rules[256]; } old = {"filter"};
	struct { char name[32]; unsigned hooks, entries, size, entry[5], underflow[5], counter_count; long counters, rules[256]; } new = {"filter"};
	if (getsockopt(tcp, SOL_IP, GET_INFO, &info, &(socklen_t){sizeof info}) || info.size > sizeof old.rules)
		return;
	old.size = new.size = info.size;
	getsockopt(tcp, SOL_IP, GET_ENTRIES, &old, &(socklen_t){offsetof(typeof(old), rules) + old.size});
	new.hooks = info.hooks, new.entries = new.counter_count = info.entries, new.counters = roomy();
	memcpy(new.entry, info.entry, sizeof new.entry);
	memcpy(new.underflow, info.underflow, sizeof new.underflow);
	memcpy(new.rules, old.rules, old.size);
	CALL(SYS_setsockopt, tcp, SOL_IP, SET_REPLACE, (long)&new, offsetof(typeof(new), rules) + new.size);
}
