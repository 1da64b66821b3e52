// Its editions differ in one byte of code.
#include <stdio.h>

int edition(void) { return EDITION; }

int main(void) { printf("edition %d\n", edition()); }
