/* Its leader exits, and is slow about it, for it alone has a large file to free. The other thread ends with its input. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *await_end(void *leader) {
  char byte;
  pthread_join(*(pthread_t *)leader, 0);
  exit(write(1, "r", 1) != 1 || read(0, &byte, 1) != 0);
}

int main(void) {
  static pthread_t leader, thread;
  leader = pthread_self();
  pthread_create(&thread, 0, await_end, &leader);
  if (unshare(CLONE_FILES) || fallocate(memfd_create("large", 0), 0, 0, 256 << 20)) return 1;
  pthread_exit(0);
}
