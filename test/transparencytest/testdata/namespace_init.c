// The first process of a PID namespace dies of its faults, and of no signal that it sends itself.
// modes: record trace
// variants: plain
// i386: yes
#include "harness/harness.h"
#include <sched.h>
#include <sys/resource.h>

static void *store(void *unused) { return (void *)(long)(*(volatile int *)16 = 0); }
static void bad_store(void) { store(0); }
static void bad_instruction(void) { __builtin_trap(); }
static void breakpoint(void) { __asm__ volatile("int3"); }

static void in_thread(void) {
  pthread_t thread;
  pthread_create(&thread, 0, store, 0);
  pthread_join(thread, 0);
}

static void sent(void) {
  raise(SIGTERM);
  kill(getpid(), SIGSTOP);
  raise(SIGSEGV);
}

int main(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  void (*ends[])(void) = {bad_store, bad_instruction, breakpoint, abort, in_thread, sent};
  for (unsigned i = 0; i < sizeof ends / sizeof *ends; i++) {
    pid_t outer = MUST(fork());
    if (!outer) {
      if (unshare(CLONE_NEWUSER | CLONE_NEWPID)) _exit(1);
      pid_t first = MUST(fork());
      if (!first) ends[i](), _exit(7);
      reap(first);
      exit(0);
    }
    reap(outer);
  }
}
