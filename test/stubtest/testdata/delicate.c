/* Goes round and round, and aborts if a register or its lock is not as it should be.
   It answers each line of input after two more rounds. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long rounds;
int seven = 7;

#ifdef __x86_64__
#define SEVEN "seven(%%rip)"
#define GETPID "mov $39, %%eax; at_syscall: syscall;"
#define SYSCALL_CLOBBERS , "r11"
#else
#define SEVEN "seven"
#define GETPID "mov $20, %%eax; at_syscall: int $0x80;"
#define SYSCALL_CLOBBERS
#endif
#define EXPECT(value, reg) "cmp $" #value ", %%" #reg "; jne 9f;"

void one_round(void) {
  getppid(); /* so that the compiler keeps nothing below the stack pointer */
  __asm__ volatile(
      "mov $1, %%ebx; mov $2, %%ecx; mov $3, %%edx; mov $4, %%esi; mov $5, %%edi; movd %%edi, %%xmm0; xor %%eax, %%eax;"
      "at_load: add " SEVEN ", %%eax;"
      "at_call: call 1f;"
      "jmp 2f; 1: inc %%eax; at_return: ret;"
      "2: cmp $8, %%eax;"
      "at_branch: je 3f; ud2; 3:"
      EXPECT(1, ebx) EXPECT(2, ecx) EXPECT(3, edx) EXPECT(4, esi) EXPECT(5, edi)
      "movd %%xmm0, %%eax;" EXPECT(5, eax)
      GETPID "jmp 4f; 9: ud2; 4:"
      ::: "eax", "ebx", "ecx", "edx", "esi", "edi", "cc", "memory" SYSCALL_CLOBBERS);
}

/* For the debugger to call. */
int locking(int a, const char *text) {
  pthread_mutex_lock(&lock);
  __asm__ volatile("pxor %xmm0, %xmm0");
  usleep(20000);
  pthread_mutex_unlock(&lock);
  return a + *text;
}
int crashing(void) { return *(volatile int *)0; }
int endless(void) { for (;;) pause(); }

static void *answer(void *unused) {
  for (char line[100]; fgets(line, sizeof line, stdin); puts("well"))
    for (long goal = rounds + 2; rounds < goal;) usleep(1000);
  exit(0);
  return unused;
}

int main(void) {
  pthread_t thread;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for Yama */
  setvbuf(stdout, 0, _IOLBF, 0);
  if (pthread_create(&thread, 0, answer, 0)) return 1;
  for (puts("ready");; usleep(1000)) {
    one_round();
    pthread_mutex_lock(&lock);
    rounds++;
    pthread_mutex_unlock(&lock);
  }
}
