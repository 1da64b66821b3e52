/* Closes its memory to debuggers that lack CAP_SYS_PTRACE, as agents and daemons do, and then forks. */
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int status = -1;

void milestone(void) {}

int main(void) {
  if (getuid() == 0 ? setuid(65534) : prctl(PR_SET_DUMPABLE, 0)) return 1;
  if (fork() == 0) _exit(0);
  wait(&status);
  milestone();
  return status;
}
