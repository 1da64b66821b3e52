/* One function for each scenario, chosen by the first argument. A program that finds
   itself harmed exits with the number of the line that noticed. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) do { if (!(holds)) _exit(__LINE__ % 200 + 50); } while (0)
enum { THREADS = 4, ROUNDS = 200, CELLS = 8 };

volatile int finish, hits, handled, counter;
volatile long long cells[CELLS] __attribute__((aligned(64)));
char buffer[3 * 4096] __attribute__((aligned(4096)));
__thread volatile int per_thread[16];
volatile void *volatile where;

void mark(void) { __sync_fetch_and_add(&hits, 1); }
void done(void) {}

/* long raw(long number, long a, long b), whose system call instruction is at raw_call. */
long raw(long, long, long);
#ifdef __x86_64__
__asm__(".text; raw: mov %rdi,%rax; mov %rsi,%rdi; mov %rdx,%rsi; raw_call: syscall; raw_return: nop; ret");
#else
__asm__(".text; raw: push %ebx; mov 8(%esp),%eax; mov 12(%esp),%ebx; mov 16(%esp),%ecx;"
        "raw_call: int $0x80; raw_return: pop %ebx; ret");
#endif

static void in_threads(void *(*body)(void *), void (*meanwhile)(void)) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], 0, body, 0) == 0);
  meanwhile();
  for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], 0) == 0);
}

static void reap(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, __WALL) == child && status == 0);
}

static void *mark_rounds(void *unused) { for (int i = 0; i < ROUNDS; i++) mark(); return unused; }
static void *mark_until_told(void *unused) { while (!finish) mark(); return unused; }
static void count_signal(int signal) { handled++; }

static void nothing(void) {}
static void marks(void) { mark_rounds(0); done(); CHECK(hits == ROUNDS); }
static void threads_mark(void) { in_threads(mark_rounds, nothing); CHECK(hits == THREADS * ROUNDS); }
static void threads_spin(void) { in_threads(mark_until_told, nothing); }

static void exit_soon(void) { while (hits < 50) sched_yield(); _exit(7); }
static void exit_among_hits(void) { in_threads(mark_until_told, exit_soon); }

static void vforks(void) {
  pid_t child = vfork();
  if (child == 0) { mark(); execl("/bin/true", "true", NULL); _exit(1); }
  reap(child);
  mark();
}

static void forks(void) {
  pid_t child = fork();
  if (child == 0) { mark(); buffer[0] = cells[0] = 1; _exit(0); }
  reap(child);
  mark();
}

void busy(void) { for (int i = 0; i < 1000000; i++) cells[0]++; while (counter < 10 && where) {} }
static void *fork_often(void *unused) {
  for (int i = 0; i < 10; i++) {
    pid_t child = fork();
    if (child == 0) { counter = 10; busy(); _exit(0); }
    reap(child);
    __sync_fetch_and_add(&counter, 1);
  }
  return unused;
}
static void busy_then_done(void) { busy(); done(); }
static void fork_while_busy(void) { where = &counter; in_threads(fork_often, busy_then_done); }

static pthread_t leader;
static void *outlive_leader(void *unused) { pthread_join(leader, 0); mark(); exit(9); }
static void leader_exits(void) {
  pthread_t thread;
  leader = pthread_self();
  pthread_create(&thread, 0, outlive_leader, 0);
  pthread_exit(0);
}

static void *exec_self(void *unused) { execl("/proc/self/exe", "scenarios", "marks", NULL); _exit(1); }
static void exec_from_thread(void) { pthread_t thread; pthread_create(&thread, 0, exec_self, 0); pause(); }
static void thread_execs(void) { in_threads(mark_until_told, exec_from_thread); }

static void *exit_raw(void *unused) { raw(SYS_exit, 0, 0); return unused; }
static void threads_exit(void) { in_threads(exit_raw, nothing); done(); }

static void guest(void) { mark(); syscall(SYS_exit, 0); }
static void clones(void) {
  static void *stack[4096] __attribute__((aligned(16)));
  stack[4090] = stack[4091] = (void *)guest; /* what raw returns to */
  reap(raw(SYS_clone, CLONE_VM, (long)&stack[4090]));
  CHECK(hits == 1);
}

static void blocks_interrupt(void) {
  sigset_t set;
  sigfillset(&set);
  done();
  sigprocmask(SIG_BLOCK, &set, 0);
  while (!finish) counter++;
  sigpending(&set);
  CHECK(sigisemptyset(&set));
}

/* Waits for standard input. */
static void polls(void) {
  struct epoll_event event = {EPOLLIN};
  int fd = epoll_create1(0);
  CHECK(epoll_ctl(fd, EPOLL_CTL_ADD, 0, &event) == 0);
  CHECK(epoll_wait(fd, &event, 1, -1) == 1);
}

static void times_out(void) {
  struct epoll_event event;
  CHECK(epoll_wait(epoll_create1(0), &event, 1, 50) == 0);
}

void handler(int number, siginfo_t *info, void *context) { CHECK(info->si_value.sival_int == 42); handled++; }
static void catch_signals(void) {
  struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO};
  sigaction(SIGRTMIN, &action, 0);
}
static void awaits_signal(void) { catch_signals(); mark(); done(); CHECK(handled == 1); }

static void *signal_self(void *unused) {
  for (int i = 0; i < ROUNDS; i++) raise(SIGUSR1);
  return unused;
}
static void count_atomically(int signal) { __sync_fetch_and_add(&handled, 1); }
static void threads_signal(void) {
  signal(SIGUSR1, count_atomically);
  in_threads(signal_self, nothing);
  CHECK(handled == THREADS * ROUNDS);
}

static void stores(void) {
  mark();
  for (int i = 0; i < CELLS; i++) ((volatile char *)&cells[i])[3] = 1;
  counter = 1;
  hits = counter;
  done();
}

static void *store_cells(void *unused) {
  for (int i = 0; i < 10; i++) { __sync_fetch_and_add((int *)&cells[1], 1); buffer[2 * 4096 + 100] = i; }
  return unused;
}
static void threads_store(void) { mark(); in_threads(store_cells, nothing); }

static int pipe_ends[2];
static void *feed(void *unused) {
  usleep(20000);
  buffer[4096 + 1] = 2;
  usleep(20000);
  CHECK(write(pipe_ends[1], "x", 1) == 1);
  return unused;
}
static void kernel_writes(void) {
  pthread_t thread;
  stack_t stack = {.ss_sp = buffer + 4096 + 64, .ss_size = sizeof buffer - 4096 - 64};
  struct sigaction action = {.sa_handler = count_signal, .sa_flags = SA_ONSTACK};
  mark();
  buffer[0] = 1;
  CHECK(pipe(pipe_ends) == 0 && pthread_create(&thread, 0, feed, 0) == 0);
  CHECK(read(pipe_ends[0], buffer + 4096 + 2, 1) == 1 && pthread_join(thread, 0) == 0);
  CHECK(sigaltstack(&stack, 0) == 0 && sigaction(SIGUSR1, &action, 0) == 0 && raise(SIGUSR1) == 0 && handled == 1);
  CHECK(mprotect(buffer, sizeof buffer, PROT_READ) == 0 && mprotect(buffer, sizeof buffer, PROT_READ | PROT_WRITE) == 0);
  buffer[4096 + 3] = 3;
  done();
  buffer[4096 + 4] = 4;
}

static void stores_while_blocking(void) {
  sigset_t set;
  signal(SIGSEGV, count_signal);
  mark();
  sigfillset(&set);
  sigprocmask(SIG_BLOCK, &set, 0);
  buffer[200] = buffer[0] = 1;
  sigprocmask(SIG_BLOCK, 0, &set);
  CHECK(sigismember(&set, SIGSEGV) && sigismember(&set, SIGTRAP) && signal(SIGSEGV, count_signal) == count_signal);
  *(volatile char *)where = 1;
}

static void *vfork_often(void *unused) { for (int i = 0; i < 10; i++) vforks(); return unused; }
static void threads_vfork(void) { in_threads(vfork_often, nothing); }

static void thread_local(void) { where = per_thread; mark(); usleep(1000); per_thread[9] = 1; done(); }

static void jit(void) {
  unsigned char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int (*function)(void) = (void *)code;
  memcpy(code, "\xb8\x01\0\0\0\xc3", 6); /* mov $1,%eax; ret */
  where = code;
  mark();
  CHECK(function() == 1);
  code[1] = 2;
  CHECK(function() == 2);
  memcpy(code, "\x31\xc0\xc3", 3); /* xor %eax,%eax; ret */
  CHECK(function() == 0);
  done();
  CHECK(function() == 0);
}

static void traps(void) { __asm__("int3; after_trap:"); }
static void asks_parent(void) { mark(); raw(SYS_getppid, 0, 0); }

/* Every kind of instruction that a breakpoint may cover. */
int twice(int n) { return 2 * n; }
void medley(void) {
  int (*volatile indirect)(int) = twice;
  char *to = buffer;
  long count = 5;
  for (int i = 0; i < 6; i++) {
    switch (i) {
    case 0: counter += 1; break;
    case 1: counter = twice(counter); break;
    case 2: counter = indirect(counter); break;
    case 3: counter *= 2.5; break;
    case 4: counter += raw(SYS_getppid, 0, 0) >= 0; break;
    case 5: __asm__ volatile("1: incl %1; loop 1b" : "+c"(count), "+m"(counter)); break;
    }
  }
  count = 3;
  __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory");
}
static void medleys(void) { mark(); medley(); done(); CHECK(counter == 16 && buffer[2] == 7 && !buffer[3]); }

static void on_forced(int number) { CHECK(0); }
static void check_forced(void (*handler)(int), int blocked, int pending) {
  *(volatile char *)cells = ++buffer[0];
  done();
  for (int number = SIGTRAP; number; number = number == SIGTRAP ? SIGSEGV : 0) {
    struct sigaction action;
    sigset_t mask, queued;
    sigaction(number, 0, &action), sigprocmask(SIG_BLOCK, 0, &mask), sigpending(&queued);
    CHECK(action.sa_handler == handler && action.sa_flags & SA_RESTART);
    CHECK(sigismember(&mask, number) == blocked);
    CHECK(sigismember(&queued, number) == pending);
  }
}
static void shuns_traps(void) {
  sigset_t both;
  siginfo_t info;
  sigemptyset(&both), sigaddset(&both, SIGTRAP), sigaddset(&both, SIGSEGV);
  signal(SIGTRAP, on_forced), signal(SIGSEGV, on_forced);
  sigprocmask(SIG_BLOCK, &both, 0);
  mark();
  check_forced(on_forced, 1, 0);
  raise(SIGTRAP), raise(SIGSEGV);
  check_forced(on_forced, 1, 1);
  for (int i = 0; i < 2; i++) CHECK(sigwaitinfo(&both, &info) > 0 && info.si_pid == getpid());
  sigprocmask(SIG_UNBLOCK, &both, 0);
  check_forced(on_forced, 0, 0);
  signal(SIGTRAP, SIG_IGN), signal(SIGSEGV, SIG_IGN);
  check_forced(SIG_IGN, 0, 0);
}
static void *calls_done(void *unused) { for (int i = 0; i < 20; i++) done(); return 0; }
static void threads_ignore_traps(void) {
  pthread_t threads[THREADS];
  signal(SIGTRAP, SIG_IGN), signal(SIGSEGV, SIG_IGN);
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, calls_done, 0);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
  check_forced(SIG_IGN, 0, 0);
}

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } scenarios[] = {
  SCENARIO(marks), SCENARIO(threads_mark), SCENARIO(threads_spin), SCENARIO(exit_among_hits), SCENARIO(vforks),
  SCENARIO(forks), SCENARIO(fork_while_busy), SCENARIO(leader_exits), SCENARIO(thread_execs),
  SCENARIO(threads_exit), SCENARIO(clones), SCENARIO(blocks_interrupt), SCENARIO(polls), SCENARIO(awaits_signal),
  SCENARIO(threads_signal), SCENARIO(stores), SCENARIO(threads_store), SCENARIO(kernel_writes), SCENARIO(thread_local),
  SCENARIO(jit), SCENARIO(traps), SCENARIO(asks_parent), SCENARIO(medleys), SCENARIO(times_out),
  SCENARIO(stores_while_blocking), SCENARIO(threads_vfork), SCENARIO(busy_then_done),
  SCENARIO(shuns_traps), SCENARIO(threads_ignore_traps),
};

int main(int argc, char **argv) {
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
    if (strcmp(argv[1], scenarios[i].name) == 0) { scenarios[i].run(); return 0; }
  return 1;
}
