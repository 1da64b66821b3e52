// Reads lines from its terminal, which it wants without echo, and spins when told to.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>

volatile long spins;
int calls;

char *shout(const char *text) { return calls++, strchr(text, '!'); }
char *label(int n) { static char text[20]; return sprintf(text, "item %d of many", n), text; }
int count(void) { return ++calls; }

int main(void) {
	struct termios modes;
	char line[80];
	if (tcgetattr(0, &modes) == 0) modes.c_lflag &= ~ECHO, tcsetattr(0, TCSANOW, &modes);
	free(malloc(1));
	while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin)) {
		tcgetattr(0, &modes);
		printf("echo %s, got %s", modes.c_lflag & ECHO ? "on" : "off", line);
		fflush(stdout);
		while (strcmp(line, "spin\n") == 0 && spins >= 0) spins++;
	}
	return 3;
}
