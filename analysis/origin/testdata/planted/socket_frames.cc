// -O2: a header and a body go through a socket by writev, and into a vector.
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
#include <vector>

struct Body { long id, channel; };
static volatile long channels[4];

__attribute__((noipa)) static void misroute(Body &body) {
	body.channel = -(1L << 40); // BUG
}

static void client(int fd) {
	for (long id = 0; id < 20; id++) {
		char header[3] = "v1";
		Body body{id, id % 4};
		if (id == 13)
			misroute(body);
		iovec pieces[] = {{header, sizeof header}, {&body, sizeof body}};
		writev(fd, pieces, 2); // way
	}
}

int main() {
	int ends[2];
	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	if (fork() == 0) {
		client(ends[1]);
		_exit(0);
	}
	close(ends[1]);
	std::vector<Body> bodies;
	char header[3];
	Body body;
	while (read(ends[0], header, sizeof header) > 0 && recv(ends[0], &body, sizeof body, MSG_WAITALL) > 0) // way
		bodies.push_back(body); // way
	for (const Body &each : bodies)
		channels[each.channel] = 1; // way
}
