/* Starts as many idle threads as its argument says, prints a byte, and waits for its input to end. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *idle(void *unused) { for (;;) pause(); }

int main(int argc, char **argv) {
  pthread_attr_t small;
  pthread_t thread;
  char byte;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 16);
  for (int i = atoi(argv[1]); i > 1; i--)
    if (pthread_create(&thread, &small, idle, 0)) return 1;
  return write(1, "r", 1) != 1 || read(0, &byte, 1) != 0;
}
