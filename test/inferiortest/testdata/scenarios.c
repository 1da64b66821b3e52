/* One function for each scenario, chosen by the first argument. A program that finds
   itself harmed exits with the number of the line that noticed. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) do { if (!(holds)) _exit(__LINE__ % 200 + 50); } while (0)
enum { THREADS = 4, CELLS = 8 };

#ifndef ROUNDS /* an emulator is given fewer */
#define ROUNDS 200
#endif
const volatile int rounds = ROUNDS;

volatile int finish, hits, handled, counter;
volatile long long cells[CELLS] __attribute__((aligned(64)));
char buffer[3 * 4096] __attribute__((aligned(4096)));
__thread volatile int per_thread[16];
volatile void *volatile where;

#if defined __x86_64__ || defined __i386__
void mark(void) { __sync_fetch_and_add(&hits, 1); }
#else /* where that is a sequence, which no breakpoint passes in one trap */
static void add_one(volatile int *to);
void mark(void) { add_one(&hits); }
#endif
void done(void) {}

/* long raw(long number, long a, long b), whose system call instruction is at raw_call. */
long raw(long, long, long);
#if defined __aarch64__
__asm__(".text; raw: mov x8,x0; mov x0,x1; mov x1,x2; mov x2,0; raw_call: svc 0; raw_return: cbnz x0,1f; ldr x30,[sp]; 1: ret");
#elif defined __arm__
__asm__(".text; .syntax unified; .align 2; .type raw,%function; raw: push {r7,lr}; mov r7,r0; mov r0,r1; mov r1,r2;"
        "raw_call: svc 0; raw_return: pop {r7,pc}");
#elif defined __x86_64__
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

/* Without LSE, ARM makes this of a load-exclusive and a store-exclusive. */
static void add_one(volatile int *to) { __sync_fetch_and_add(to, 1); }
static void *add_rounds(void *unused) { for (int i = 0; i < ROUNDS / 5; i++) add_one(&hits); return unused; }
static void *mark_rounds(void *unused) { for (int i = 0; i < ROUNDS; i++) mark(); return unused; }
static void *mark_until_told(void *unused) { while (!finish) mark(); return unused; }
static void count_signal(int signal) { handled++; }

static void nothing(void) {}
static void marks(void) { mark_rounds(0); done(); CHECK(hits == ROUNDS); }
static void threads_mark(void) { in_threads(mark_rounds, nothing); CHECK(hits == THREADS * ROUNDS); }
static void threads_add(void) { in_threads(add_rounds, nothing); CHECK(hits == THREADS * (ROUNDS / 5)); }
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

void busy(void) { for (int i = 0; i < 5000 * ROUNDS; i++) cells[0]++; while (counter < 10 && where) {} }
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

/* Machine code, for jit. */
#if defined __aarch64__
#define RETURN_1 "\x20\0\x80\x52\xc0\x03\x5f\xd6"
#define RETURN_0 "\0\0\x80\x52\xc0\x03\x5f\xd6"
#elif defined __arm__
#define RETURN_1 "\x01\0\xa0\xe3\x1e\xff\x2f\xe1"
#define RETURN_0 "\0\0\xa0\xe3\x1e\xff\x2f\xe1"
#endif
unsigned char rewritten;
#ifdef RETURN_1
static void jit(void) {
  char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int (*function)(void) = (void *)code;
  memcpy(code, RETURN_1, 8), __builtin___clear_cache(code, code + 8);
  where = code;
  mark();
  CHECK(function() == 1 && function() == 1);
  memcpy(code, RETURN_0, 8), __builtin___clear_cache(code, code + 8);
  rewritten = *code;
  CHECK(function() == 0);
  done();
  CHECK(function() == 0);
}
#else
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
  rewritten = *code;
  CHECK(function() == 0);
  done();
  CHECK(function() == 0);
}

#endif

/* ARM leaves the pc at a trap, so there the handler has to move it on. */
#if defined __aarch64__
static void skip_trap(int number, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.pc += 4; }
#define TRAP "trapped: brk 1000"
#elif defined __arm__
static void skip_trap(int number, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.arm_pc += 4; }
#ifdef __thumb__
#define TRAP "trapped: bkpt; nop"
#else
#define TRAP "trapped: bkpt"
#endif
#else
static void skip_trap(int number, siginfo_t *info, void *context) { CHECK(0); }
#define TRAP "int3; trapped:"
#endif
static void traps(void) {
  struct sigaction action = {.sa_sigaction = skip_trap, .sa_flags = SA_SIGINFO};
  sigaction(SIGTRAP, &action, 0);
  __asm__(TRAP);
}
static void asks_parent(void) { mark(); raw(SYS_getppid, 0, 0); }

/* Every kind of instruction that a breakpoint may cover. */
#if defined __aarch64__
#define ADD_COUNT __asm__ volatile("1: add %w1,%w1,1; sub %0,%0,1; tbnz %0,0,1b; cbnz %0,1b" : "+r"(count), "+r"(counter))
#elif defined __arm__
/* The flags change inside the block, and it has instructions of both lengths. */
#define ADD_COUNT __asm__ volatile(".syntax unified; 1: cmp %0,0; itete ne; addne %1,%1,260; moveq %1,0; subsne %0,%0,1; subeq %1,%1,0;" \
                                   "sub %1,%1,256; sub %1,%1,3; it ne; bne 1b" : "+r"(count), "+r"(counter) : : "cc")
#endif
#ifdef ADD_COUNT
#define FILL while (count--) *to++ = 7
#else
#define ADD_COUNT __asm__ volatile("1: incl %1; loop 1b" : "+c"(count), "+m"(counter))
#define FILL __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory")
#endif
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
    case 5: ADD_COUNT; break;
    }
  }
  count = 3;
  FILL;
}
static void medleys(void) { mark(); medley(); done(); CHECK(counter == 16 && buffer[2] == 7 && !buffer[3]); }

/* On ARM its last instruction returns to itself. With a location list, gdb would skip no prologue in this file. */
__attribute__((optimize("O1", "no-inline", "no-var-tracking"))) void descend(int depth) { if (depth) descend(depth - 1); __asm__ volatile(""); }
static void recurses(void) { descend(5); done(); }

/* Calls that signals end, or restart, while a watchpoint has the engine make calls of its own. */
static void write_byte(int signal) { CHECK(write(pipe_ends[1], "x", 1) == 1); }
static void alarm_soon(void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  struct itimerval soon = {.it_value.tv_usec = 20000, .it_interval.tv_sec = 2};
  sigaction(SIGALRM, &action, 0), setitimer(ITIMER_REAL, &soon, 0);
}
static void interrupted_calls(void) {
  struct epoll_event event;
  sigset_t alarm, none;
  char byte;
  mark();
  CHECK(pipe(pipe_ends) == 0);
  alarm_soon(count_signal, 0);
  CHECK(read(pipe_ends[0], &byte, 1) == -1 && errno == EINTR);
  alarm_soon(count_signal, SA_RESTART);
  CHECK(pause() == -1 && errno == EINTR);
  alarm_soon(count_signal, SA_RESTART);
  CHECK(sleep(100) > 0);
  alarm_soon(count_signal, SA_RESTART);
  CHECK(epoll_wait(epoll_create1(0), &event, 1, -1) == -1 && errno == EINTR);
  sigemptyset(&none), sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), sigprocmask(SIG_BLOCK, &alarm, 0);
  alarm_soon(count_signal, SA_RESTART);
  CHECK(sigsuspend(&none) == -1 && errno == EINTR);
  sigprocmask(SIG_UNBLOCK, &alarm, 0);
  alarm_soon(write_byte, SA_RESTART);
  CHECK(read(pipe_ends[0], &byte, 1) == 1);
}

/* One write of more than a pipe holds, which a child reads only once standard input has a byte. */
static void writes_much(void) {
  static char data[1 << 18];
  CHECK(pipe(pipe_ends) == 0);
  pid_t child = fork();
  if (child == 0) {
    CHECK(read(0, buffer, 1) == 1);
    for (size_t done = 0; done < sizeof data; done++) {
      if (done % 256 == 0) CHECK(read(pipe_ends[0], buffer, 256) == 256);
      CHECK(buffer[done % 256] == (char)(done % 251));
    }
    _exit(0);
  }
  for (size_t i = 0; i < sizeof data; i++) data[i] = i % 251;
  mark();
  CHECK(write(pipe_ends[1], data, sizeof data) == sizeof data);
  reap(child);
}

static void on_forced(int number) { CHECK(0); }
__attribute__((noipa)) void checked(void) {}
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
  checked();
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
  _exit(0);
}
static void *calls_done(void *unused) { for (int i = 0; i < 20; i++) done(); return 0; }
static void threads_ignore_traps(void) {
  pthread_t threads[THREADS];
  signal(SIGTRAP, SIG_IGN), signal(SIGSEGV, SIG_IGN);
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, calls_done, 0);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
  check_forced(SIG_IGN, 0, 0);
}

/* Like a list of what the program needs, the filter has no place for a call that only a debugger causes. */
static void enter_sandbox(void) {
  struct sock_filter rules[] = {
    BPF_STMT(BPF_LD | BPF_ABS, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_restart_syscall, 3, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 2, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ, -1, 1, 0),
    BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
  };
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
}
static void asks_parent_in_sandbox(void) { enter_sandbox(); mark(); CHECK(raw(SYS_getppid, 0, 0) == getppid()); }
static void ignores_trap_in_sandbox(void) { signal(SIGTRAP, SIG_IGN); enter_sandbox(); mark(); CHECK(signal(SIGTRAP, SIG_DFL) == SIG_IGN); }
static void stores_in_sandbox(void) {
  mark();
  ++*(volatile char *)buffer;
  enter_sandbox();
  ++*(volatile char *)buffer;
  done();
}
/* Each wait but the first is ended by SIGUSR1. */
static void sleeps_in_sandbox(void) {
  struct timespec long_time = {1000}, for_ever = {1 << 30};
  static int word;
  char byte;
  signal(SIGUSR1, count_signal);
  enter_sandbox();
  mark();
  CHECK(poll(&(struct pollfd){0, POLLIN}, 1, -1) == 1 && read(0, &byte, 1) == 1);
  CHECK(nanosleep(&long_time, 0) == -1 && errno == EINTR && handled == 1);
  CHECK(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &long_time) == -1 && errno == EINTR && handled == 2);
  CHECK(syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, &for_ever, 0, -1) == -1 && errno == EINTR && handled == 3);
}

#if defined __x86_64__ || defined __i386__
/* Displaced copies lie between the code and the end of its last page. This keeps that room as the file grows. */
__attribute__((section("last_page"), aligned(4096))) void starts_last_page(void) {}
#endif

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } scenarios[] = {
  SCENARIO(marks), SCENARIO(threads_mark), SCENARIO(threads_spin), SCENARIO(exit_among_hits), SCENARIO(vforks),
  SCENARIO(forks), SCENARIO(fork_while_busy), SCENARIO(leader_exits), SCENARIO(thread_execs),
  SCENARIO(threads_exit), SCENARIO(clones), SCENARIO(blocks_interrupt), SCENARIO(polls), SCENARIO(awaits_signal),
  SCENARIO(threads_signal), SCENARIO(stores), SCENARIO(threads_store), SCENARIO(kernel_writes), SCENARIO(thread_local),
  SCENARIO(jit), SCENARIO(traps), SCENARIO(asks_parent), SCENARIO(medleys), SCENARIO(times_out),
  SCENARIO(stores_while_blocking), SCENARIO(threads_vfork), SCENARIO(busy_then_done),
  SCENARIO(threads_add), SCENARIO(recurses), SCENARIO(interrupted_calls),
  SCENARIO(writes_much), SCENARIO(shuns_traps), SCENARIO(threads_ignore_traps),
  SCENARIO(asks_parent_in_sandbox), SCENARIO(stores_in_sandbox), SCENARIO(sleeps_in_sandbox), SCENARIO(ignores_trap_in_sandbox),
};

int main(int argc, char **argv) {
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
    if (strcmp(argv[1], scenarios[i].name) == 0) { scenarios[i].run(); return 0; }
  return 1;
}
