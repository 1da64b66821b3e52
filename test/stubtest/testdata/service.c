/* Answers each line of input, with as many idle threads beside it as its argument says. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

int served;

void serve(void) { printf("served %d\n", ++served); }

static void *idle(void *unused) {
  for (;;) pause();
  return unused;
}

int main(int argc, char **argv) {
  char line[100];
  pthread_t thread;
  pthread_attr_t small;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for Yama */
  setvbuf(stdout, 0, _IOLBF, 0);
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 65536);
  for (int i = argc > 1 ? atoi(argv[1]) : 0; i > 0; i--)
    if (pthread_create(&thread, &small, idle, 0)) return 1;
  puts("ready");
  while (fgets(line, sizeof line, stdin)) serve();
  return 0;
}
