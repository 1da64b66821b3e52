// TCP, UDP and netlink, on a private loopback device.
// variants: plain thread+handled
// namespaces: yes
#include "harness/harness.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

static struct sockaddr_in address;

static void tcp(void) {
	int server = MUST(socket(AF_INET, SOCK_STREAM, 0)), client = MUST(socket(AF_INET, SOCK_STREAM, 0));
	SHOW(connect(client, (void *)&address, sizeof address));
	SHOW(bind(server, (void *)&address, sizeof address));
	SHOW(listen(server, 1));
	SHOW(connect(client, (void *)&address, sizeof address));
	struct sockaddr_in name;
	socklen_t length = sizeof name;
	int peer = SHOW(accept(server, NULL, NULL));
	SHOW(getpeername(client, (void *)&name, &length));
	show_bytes("name", &name, length);
	struct tcp_info info;
	length = sizeof info;
	SHOW(getsockopt(peer, IPPROTO_TCP, TCP_INFO, &info, &length));
	SHOW(info.tcpi_state);

	// On TCP, MSG_TRUNC discards, and leaves the buffer alone.
	char text[8] = "kept";
	SHOW(send(client, "0123456789", 10, 0));
	SHOW(recv(peer, text, 4, MSG_TRUNC));
	SHOW(recv(peer, NULL, 2, MSG_TRUNC));
	SHOW(recv(peer, text + 4, 3, 0));
	puts(text);
	SHOW(send(client, "!", 1, MSG_OOB));
	SHOW(RETRY(poll(&(struct pollfd){peer, POLLPRI}, 1, -1)));
	SHOW(recv(peer, text, 1, MSG_OOB));
	SHOW(sockatmark(peer));
	SHOW(setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
	close(peer);
	SHOW(recv(client, text, 1, 0));
}

static void udp(void) {
	int udp = MUST(socket(AF_INET, SOCK_DGRAM, 0)), yes = 1;
	SHOW(bind(udp, (void *)&address, sizeof address));
	SHOW(setsockopt(udp, IPPROTO_IP, IP_PKTINFO, &yes, sizeof yes));
	SHOW(setsockopt(udp, IPPROTO_IP, IP_RECVERR, &yes, sizeof yes));
	struct sockaddr_in from, closed = address;
	closed.sin_port = htons(9);
	for (int flags = 0; flags <= MSG_ERRQUEUE; flags += MSG_ERRQUEUE) {
		char text[8] = "", control[128] = "";
		struct msghdr message = {&from, sizeof from, &(struct iovec){text, 7}, 1, control, sizeof control};
		SHOW(sendto(udp, "ping", 4, 0, (void *)(flags ? &closed : &address), sizeof address));
		SHOW(RETRY(poll(&(struct pollfd){udp, POLLIN}, 1, -1)));
		SHOW(recvmsg(udp, &message, flags));
		show_bytes(text, control, message.msg_controllen);
		show_bytes("from", &from, message.msg_namelen);
	}
	struct ifreq requests[4] = {0};
	struct ifconf all = {sizeof requests, .ifc_req = requests};
	SHOW(ioctl(udp, SIOCGIFCONF, &all));
	show_bytes(requests[0].ifr_name, requests, all.ifc_len);
	SHOW(ioctl(udp, SIOCGIFMTU, requests));
	SHOW(requests[0].ifr_mtu);
}

int main(void) {
	address = (struct sockaddr_in){AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
	tcp();
	udp();
	struct ifaddrs *devices;
	for (MUST(getifaddrs(&devices)); devices; devices = devices->ifa_next)
		puts(devices->ifa_name);
	return 0;
}
