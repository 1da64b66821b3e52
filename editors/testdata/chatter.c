#include <stdio.h>
#include <string.h>
#include <unistd.h>

int row, *place = &row;

void done(void) {}

int main(void) {
	char wide[400] = "";
	setlinebuf(stdout);
	for (row = 0; row < 5; row++) printf("total  %d\n", row == 3 ? -1 : row);
	int saved = dup(1);
	freopen("/dev/null", "w", stdout);
	printf("hidden\n");
	fflush(stdout);
	dprintf(saved, "%send\033\n", (char *)memset(wide, '-', 300));
	write(2, "in ", 3);
	row = 9;
	write(2, "pieces\n", 7);
	done();
}
