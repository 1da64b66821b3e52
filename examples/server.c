// An HTTP server that logs one user in and out. A request after a logout crashes it.
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char *user = "guest";
static char greeting[16] = "hello";

static void serve(int client, const char *path) {
	dprintf(client, "HTTP/1.0 200 OK\r\n\r\n");
	if (strcmp(path, "/login") == 0)
		user = "Ada";
	if (strcmp(path, "/logout") == 0) {
		user = NULL;
		dprintf(client, "goodbye\n");
		return;
	}
	dprintf(client, "%s, %c%s\n", greeting, user[0], user + 1);
}

int main(void) {
	struct sockaddr_un address = {AF_UNIX, "server.sock"};
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	unlink(address.sun_path);
	if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 || listen(listener, 16) != 0) {
		perror(address.sun_path);
		return 1;
	}
	puts("listening on server.sock");
	fflush(stdout);
	for (;;) {
		char request[1024] = "", path[64];
		int client = accept(listener, NULL, NULL);
		if (read(client, request, sizeof request - 1) > 0 && sscanf(request, "GET %63s", path) == 1)
			serve(client, path);
		close(client);
	}
}
