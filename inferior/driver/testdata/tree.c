// With no argument: forks a child that execs this program again, and exits with the child's status plus one.
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void mark(void) {}

int main(int argc, char **argv) {
  mark();
  if (argc > 1) {
    if (strcmp(argv[1], "stop") == 0) raise(SIGSTOP);
    if (strcmp(argv[1], "signal") == 0) raise(SIGUSR1);
    return 3;
  }
  if (fork() == 0) execl(argv[0], argv[0], "child", (char *)0);
  int status;
  wait(&status);
  return WEXITSTATUS(status) + 1;
}
