// Adds up the numbers that are typed, until one is 0.
#include <stdio.h>

int main(void) {
	int sum = 0, number = 0;
	printf("numbers? ");
	while (scanf("%d", &number) == 1 && number != 0) {
		sum += number;
	}
	printf("the sum is %d\n", sum);
	return 0;
}
