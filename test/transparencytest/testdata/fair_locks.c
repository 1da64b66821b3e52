// A thread that pauses only while it holds a lock does not keep another from ever getting it.
// variants: plain
// modes: record stub-recording
#include "harness/harness.h"
#include <sched.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int spin, flag;
static volatile int wanted;
// Natively it can take long too, so the holder relents unless it is traced.
static int relents;

static void lock(void) {
  if (!spin) pthread_mutex_lock(&mutex);
  while (spin && __atomic_exchange_n(&flag, 1, __ATOMIC_ACQUIRE))
    spin == 1 ? (void)sched_yield() : __builtin_ia32_pause();
}

static void unlock(void) {
  if (!spin) pthread_mutex_unlock(&mutex);
  __atomic_store_n(&flag, 0, __ATOMIC_RELEASE);
}

static void *contend(void *unused) {
  while (wanted) {
    lock();
    wanted--;
    unlock();
    usleep(50);
  }
  return 0;
}

static void yield(void) { sched_yield(); }
static void doze(void) { usleep(20); }

int main(void) {
  char status[4096] = "";
  MUST(read(MUST(open("/proc/self/status", O_RDONLY)), status, sizeof status - 1));
  relents = strstr(status, "TracerPid:\t0") != 0;
  for (int round = 0; round < 6; round++) {
    pthread_t thread;
    spin = round / 2, wanted = 3;
    pthread_create(&thread, 0, contend, 0);
    while (wanted) {
      lock();
      (round % 2 ? doze : yield)();
      unlock();
      if (relents) doze();
    }
    SHOW(pthread_join(thread, 0));
  }
}
