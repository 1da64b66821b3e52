// -O2: a count goes through fwrite, a pipe, an exec'd child and fread.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

struct sample { int sensor; short count; };

__attribute__((noipa)) static void measure(struct sample *s, int i) {
	s->sensor = i; // way
	s->count = 3;
	if (i == 1500) // BUG
		s->count = -1; // BUG
}

int main(int argc, char **argv) {
	struct sample s;
	if (argc > 1) {
		for (int i = 0; i < 2000; i++) { // way
			measure(&s, i);
			fwrite(&s, sizeof s, 1, stdout); // way
		}
		return 0; // way
	}
	char command[4200];
	sprintf(command, "exec %s child", argv[0]);
	FILE *in = popen(command, "r");
	while (fread(&s, sizeof s, 1, in)) // way
		assert(s.count >= 0); // way
}
