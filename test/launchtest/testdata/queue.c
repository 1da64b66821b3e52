// Sends SIGRTMAX with the value 9 to a process.
#include <signal.h>
#include <stdlib.h>

int main(int argc, char **argv) { return sigqueue(atoi(argv[1]), SIGRTMAX, (union sigval){9}); }
