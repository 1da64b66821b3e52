// A parent sees its child stop and continue, the child does not run in between, and no SIGCONT is lost.
// modes: record trace
// variants: plain
// i386: yes
#include "harness/harness.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

static int progress[2];

static void *work(void *unused) {
  for (;;) {
    for (volatile int i = 0; i < 20000; i++) {}
    (void)!write(progress[1], "x", 1);
  }
}

static void *rest(void *unused) {
  for (;;) pause();
}

static int drain(void) {
  char bytes[4096];
  int total = 0;
  for (int n; (n = read(progress[0], bytes, sizeof bytes)) > 0;) total += n;
  return total;
}

static void await_progress(void) {
  while (!drain()) nap(1);
}

static void control(int workers) {
  int status;
  pid_t child = MUST(fork());
  if (!child) {
    pthread_t thread;
    setpgid(0, 0); // an orphaned group would ignore all but SIGSTOP
    raise(SIGSTOP);
    for (int i = 1; i < workers; i++) pthread_create(&thread, 0, i % 2 ? rest : work, 0);
    work(0);
  }
  MUST(waitpid(child, &status, WUNTRACED));
  SHOW(WSTOPSIG(status));
  kill(child, SIGCONT);
  int signals[] = {SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
  for (int i = 0; i < 4; i++) {
    await_progress();
    kill(child, signals[i]);
    MUST(waitpid(child, &status, WUNTRACED));
    SHOW(WSTOPSIG(status));
    drain();
    nap(10);
    SHOW(drain());
    kill(child, SIGCONT);
    MUST(waitpid(child, &status, WCONTINUED));
    SHOW(WIFCONTINUED(status));
  }
  for (int i = 0; i < 40; i++) {
    kill(child, SIGSTOP);
    for (volatile int j = 0; j < i * 1000; j++) {}
    kill(child, SIGCONT);
    if (i % 2) {
      kill(child, SIGSTOP);
      MUST(waitpid(child, &status, WUNTRACED));
      kill(child, SIGCONT);
    }
    drain();
    await_progress();
  }
  kill(child, SIGSTOP);
  MUST(waitpid(child, &status, WUNTRACED));
  kill(child, SIGTERM);
  kill(child, SIGCONT);
  reap(child);
  drain();
}

static int input[2];

static void *receive(void *unused) {
  char byte;
  struct mmsghdr message = {{.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1}};
  (void)!write(progress[1], "x", 1);
  MUST(recvmmsg(input[0], &message, 1, 0, 0));
  return unused;
}

// Threads that are stopped in a call leave its input where it is.
static void stop_receivers(int receivers) {
  int status, unread;
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, input));
  pid_t child = MUST(fork());
  if (!child) {
    pthread_t threads[receivers];
    for (int i = 1; i < receivers; i++) pthread_create(&threads[i], 0, receive, 0);
    receive(0);
    for (int i = 1; i < receivers; i++) pthread_join(threads[i], 0);
    _exit(0);
  }
  for (int begun = 0; begun < receivers; nap(20)) begun += drain();
  kill(child, SIGSTOP);
  MUST(waitpid(child, &status, WUNTRACED));
  MUST(write(input[1], "xxxx", receivers));
  nap(20);
  MUST(ioctl(input[0], FIONREAD, &unread));
  SHOW(unread);
  kill(child, SIGCONT);
  reap(child);
}

// A stop ends a write that has moved a part.
static void stop_writer(void) {
  static char bytes[1 << 20];
  int status, ends[2], queued = 0;
  MUST(pipe(ends));
  fflush(stdout);
  pid_t child = MUST(fork());
  if (!child) {
    close(ends[0]);
    SHOW(write(ends[1], bytes, sizeof bytes));
    exit(0);
  }
  close(ends[1]);
  for (; queued < fcntl(ends[0], F_GETPIPE_SZ); nap(1)) MUST(ioctl(ends[0], FIONREAD, &queued));
  kill(child, SIGSTOP);
  MUST(waitpid(child, &status, WUNTRACED));
  kill(child, SIGCONT);
  while (MUST(read(ends[0], bytes, sizeof bytes))) {}
  reap(child);
}

int main(void) {
  signal(SIGTSTP, SIG_DFL), signal(SIGTTIN, SIG_DFL), signal(SIGTTOU, SIG_DFL);
  MUST(pipe2(progress, O_NONBLOCK));
  control(1);
  control(3);
  stop_receivers(1);
  stop_receivers(4);
  stop_writer();
}
