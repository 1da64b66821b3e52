// -O2: a setting passes through strdup, strcat, strtok and atoi, and is a divisor.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char line[200] = "name=a rather long name, so that the vector loops are used as well as the short paths;";

__attribute__((noipa)) static void add_rate(char *to, int rate) {
	char text[8] = "rate=";
	text[5] = '0' + rate % 10; // BUG
	strcat(to, text); // way
}

int main(int argc, char **argv) {
	add_rate(line, 10); // way
	char *copy = strdup(line); // way
	strtok(copy, ";");
	int rate = atoi(strtok(0, ";") + 5); // way
	return 1000 / rate; // way
}
