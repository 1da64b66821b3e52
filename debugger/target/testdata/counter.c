#include <sys/wait.h>
#include <unistd.h>

volatile long count;
__thread long own = 7;

void bump(void) { count++; }
void done(void) {}

int main(void) {
  for (int i = 0; i < 10; i++) bump();
  done();
  if (fork() == 0) return getppid() > 0 ? 0 : 1;
  wait(0);
  return count;
}
