// What the gdb sessions stop in. With an argument, it only calls visit that often.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))

volatile int watched, seen, total, handled;
volatile char large[200];
__thread int own = 7;

KEEP void begin(void) {}
KEEP void visit(int i) { total += i; }
KEEP double scale(double x, int by) { return x * by; }
KEEP void on_signal(int number) { handled = number; }

KEEP int stores(void) {
  watched = 1;
  watched = 2;
  seen = watched;
  large[150] = 3;
  __sync_fetch_and_add(&watched, 5);
  return seen + 40;
}

KEEP void *worker(void *unused) {
  own = 9;
  begin();
  return unused;
}

int main(int argc, char **argv) {
  pthread_t thread;
  int count = argc > 1 ? atoi(argv[1]) : 100;
  begin();
  for (int i = 0; i < count; i++) visit(i);
  if (argc > 1) return 0;
  int result = stores();
  double product = scale(1.5, 3);
  pthread_create(&thread, 0, worker, 0);
  pthread_join(thread, 0);
  signal(SIGUSR1, on_signal);
  raise(SIGUSR1);
  printf("%d %g %d %d\n", result, product, handled, total);
  return 0;
}
