// -O0: an error path frees what its caller frees too.
#include <stdlib.h>
#include <string.h>

struct request { char *body; };

static int parse(struct request *request) {
	if (request->body[0] != '{') {
		free(request->body); // BUG freed
		return -1;
	}
	return 0;
}

int main(void) {
	struct request request;
	request.body = strdup("nonsense"); // way allocated
	parse(&request);
	free(request.body); // way freed
	return 0;
}
