// -O0: a child writes records to a pipe, through stdio.
#include <stdio.h>
#include <unistd.h>

struct record { int id, share; };

static void report(FILE *out) {
	for (int id = 0; id < 2000; id++) {
		struct record record = {id, 1};
		if (id == 1500)
			record.share = 0; // BUG
		fwrite(&record, sizeof record, 1, out); // way
	}
	fclose(out); // way
}

int main(void) {
	int ends[2], total = 0;
	pipe(ends);
	if (fork() == 0) {
		report(fdopen(ends[1], "w"));
		_exit(0);
	}
	close(ends[1]);
	FILE *in = fdopen(ends[0], "r");
	struct record record;
	while (fread(&record, sizeof record, 1, in)) // way
		total += 100 / record.share; // way
	return total;
}
