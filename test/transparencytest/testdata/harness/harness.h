// What the programs of this package share. Include it first.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// SHOW prints an expression with its value, and errno if that is -1. It returns the value.
#define SHOW(expression) show(#expression, (long)(expression))
// MUST returns the value of an expression, and ends the program if that is -1.
#define MUST(expression) must(#expression, (long)(expression))
// RETRY repeats a call while it fails with EINTR, for the variant "handled".
#define RETRY(call) TEMP_FAILURE_RETRY(call)

long show(const char *text, long value);
long must(const char *text, long value);

// show_bytes prints a checksum.
void show_bytes(const char *name, const void *bytes, size_t size);

// reap waits for a child to end, and prints how it did.
void reap(pid_t child);

// nap sleeps for so many milliseconds, whatever signals come.
void nap(int milliseconds);

// await_sleep returns when a thread or process sleeps in a system call.
void await_sleep(pid_t tid);

// In the modes that attach, backstep attaches to the first process during attach_now, once its main
// thread sleeps, and detaches during detach_now. Call them from a child or another thread to catch the
// main thread in a call of its own. They use standard input. In other modes they do nothing.
void attach_now(void);
void detach_now(void);
