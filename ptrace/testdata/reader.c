/* Succeeds if one read, never interrupted, gets its byte, and one queued signal arrives with its value. */
#include <signal.h>
#include <unistd.h>

static volatile int sum;
static void add(int number, siginfo_t *info, void *context) { sum += info->si_value.sival_int; }

int main(void) {
  struct sigaction action = {.sa_sigaction = add, .sa_flags = SA_SIGINFO | SA_RESTART};
  char byte;
  sigaction(SIGUSR1, &action, 0);
  sigqueue(getpid(), SIGUSR1, (union sigval){42});
  return !(read(0, &byte, 1) == 1 && sum == 42);
}
