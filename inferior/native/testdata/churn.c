/* Makes and ends threads as fast as it can, until its input ends. With an argument its leader exits first. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *brief(void *unused) { return unused; }

static void *churn(void *unused) {
  for (pthread_t thread;; pthread_join(thread, 0))
    if (pthread_create(&thread, 0, brief, 0)) exit(1);
}

static void *await_end(void *unused) {
  char byte;
  exit(write(1, "r", 1) != 1 || read(0, &byte, 1) != 0);
}

int main(int argc, char **argv) {
  pthread_t thread;
  for (int i = 0; i < 3; i++) pthread_create(&thread, 0, churn, 0);
  pthread_create(&thread, 0, await_end, 0);
  if (argc > 1) pthread_exit(0);
  pause();
}
