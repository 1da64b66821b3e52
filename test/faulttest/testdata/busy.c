/* Threads compute, allocate, call the kernel, take signals and start children, and abort at anything amiss.
   It answers each line of input once every thread has gone on, and exits with 0 at the end of input. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (dprintf(2, "amiss: %s (errno %d)\n", #condition, errno), abort()))
#ifndef WORDS
#define WORDS (1 << 15)
#endif
enum { THREADS = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long rounds[THREADS];
static __thread volatile int handled;
static long total, parts[THREADS];
long progress, wide[16];

unsigned long mix(unsigned long x) { return (x ^ x >> 29) * 0xbf58476d1ce4e5b9 + 1; }

long count(long self) {
  pthread_mutex_lock(&lock);
  total++, parts[self]++;
  CHECK(total == parts[0] + parts[1] + parts[2]);
  pthread_mutex_unlock(&lock);
  return self;
}

void milestone(long round) { wide[round % 16] = progress = round; }

static void handler(int signal) { handled += signal; }

static void compute(unsigned long seed) {
  unsigned long *words = malloc(WORDS * sizeof *words), x = seed;
  CHECK(words);
  for (int i = 0; i < WORDS; i++) words[i] = x = mix(x);
  for (int i = 0; i < WORDS; i++) CHECK(words[i] == (seed = mix(seed)));
  free(words);
}

static void start_child(void) {
  int status;
  pid_t child = fork();
  if (child == 0) _exit(mix(1) & 0x7f);
  CHECK(child > 0 && wait(&status) == child && WIFEXITED(status) && WEXITSTATUS(status) == (int)(mix(1) & 0x7f));
  CHECK(wait(&status) < 0 && errno == ECHILD);
}

static int ends[THREADS][2], poller;

static void *work(void *arg) {
  for (long self = (long)arg, round = 1, echo;; rounds[self] = round++) {
    compute(round);
    CHECK(count(self) == self);
    CHECK(write(ends[self][1], &round, 8) == 8 && read(ends[self][0], &echo, 8) == 8 && echo == round);
    handled = 0;
    CHECK(raise(SIGALRM) == 0 && handled == SIGALRM);
    if (self == 0) milestone(round);
    if (self == 1 && round % 16 == 0) start_child();
    if (self == 2) CHECK(epoll_wait(poller, &(struct epoll_event){0}, 1, 2) == 0 || errno == EINTR);
    else CHECK(usleep(2000) == 0);
  }
}

int main(void) {
  pthread_t thread;
  char line[100];
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for Yama */
  setvbuf(stdout, 0, _IOLBF, 0);
  signal(SIGALRM, handler);
#ifdef BALLAST
  static char ballast[BALLAST];
  explicit_bzero(ballast, BALLAST);
#endif
  CHECK((poller = epoll_create1(0)) >= 0);
  for (long i = 0; i < THREADS; i++) CHECK(pipe(ends[i]) == 0 && pthread_create(&thread, 0, work, (void *)i) == 0);
  for (puts("ready"); fgets(line, sizeof line, stdin); puts("well"))
    for (int i = 0; i < THREADS; i++)
      for (long goal = rounds[i] + 2; rounds[i] < goal;) usleep(1000);
  CHECK(!ferror(stdin));
  return 0;
}
