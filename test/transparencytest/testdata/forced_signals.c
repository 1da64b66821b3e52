// A breakpoint that is hit while SIGTRAP is blocked, ignored or pending changes nothing of that.
// variants: plain thread
// modes: record trace
// i386: yes
// status: 133
#include "harness/harness.h"
#include <sys/resource.h>

static volatile int handled, code;
static sigset_t trap;

// The breakpoint is on main, which returns at once when it is called again.
int main(int argc, char **argv);

static void hit(void) {
  sigset_t mask, pending;
  struct sigaction action;
  main(0, 0);
  sigprocmask(SIG_BLOCK, 0, &mask);
  sigpending(&pending);
  sigaction(SIGTRAP, 0, &action);
  printf("blocked %d, pending %d, default %d, ignored %d, flags %x, handled %d, code %d\n", sigismember(&mask, SIGTRAP),
         sigismember(&pending, SIGTRAP), action.sa_handler == SIG_DFL, action.sa_handler == SIG_IGN, action.sa_flags, handled, code);
}

static void on_signal(int number, siginfo_t *info, void *context) {
  handled++, code = info->si_code;
  hit();
}

static void handle(int number, int flags) {
  sigaction(number, &(struct sigaction){.sa_sigaction = on_signal, .sa_mask = trap, .sa_flags = SA_SIGINFO | flags}, 0);
}

static void run(void) {
  siginfo_t info;
  sigset_t none = {0};
  sigaddset(&trap, SIGTRAP);
  handle(SIGUSR1, 0);
  raise(SIGUSR1);
  signal(SIGTRAP, SIG_IGN);
  hit();
  raise(SIGTRAP);
  handle(SIGTRAP, SA_RESETHAND);
  raise(SIGTRAP);
  handle(SIGTRAP, 0);
  raise(SIGTRAP);

  sigprocmask(SIG_BLOCK, &trap, 0);
  hit();
  raise(SIGTRAP);
  hit();
  SHOW(RETRY(sigwaitinfo(&trap, &info)));
  raise(SIGTRAP);
  hit();
  sigsuspend(&none);
  if (!MUST(fork())) {
    kill(getpid(), SIGTRAP);
    hit();
    sigprocmask(SIG_UNBLOCK, &trap, 0);
    exit(0);
  }
  wait(0);
  sigprocmask(SIG_UNBLOCK, &trap, 0);

  for (int i = 0; i < 3000; i++) getppid(); // more calls than are followed
  sigprocmask(SIG_BLOCK, &trap, 0);
  hit();
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  fflush(stdout);
  __asm__ volatile("int3"); // its own trap is not spared
}

int main(int argc, char **argv) {
  if (argc) run();
}
