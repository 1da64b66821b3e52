// -O2: sprintf runs over a callback.
#include <stdio.h>

struct job { char title[16]; int (*run)(const char *); };

__attribute__((noipa)) static void entitle(struct job *job, const char *user) {
	sprintf(job->title, "job of %s", user); // BUG
}

int main(void) {
	static struct job job = {.run = puts};
	char user[64];
	fgets(user, sizeof user, stdin); // way
	entitle(&job, user);
	return job.run(job.title) + 1; // way
}
