// Leaves calls by longjmp, and switches stacks and threads inside one. relay ends in a jump.
#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

jmp_buf out;
ucontext_t task, scheduler;
char stack[1 << 16];

KEPT int act(int n) {
	if (n == 1 || n == 3) longjmp(out, 1);
	if (n == 5) swapcontext(&task, &scheduler);
	if (n == 6) usleep(300000);
	return n * 10;
}
KEPT int relay(int n) { return act(n); }
KEPT int other(int n) { return n; }
KEPT void attempt(int (*function)(int), int n) {
	if (!setjmp(out)) function(n);
}
KEPT void coroutine(void) { relay(5), other(0); }
KEPT void *resume(void *unused) { return swapcontext(&scheduler, &task), unused; }

int main(void) {
	attempt(relay, 1), attempt(relay, 2), attempt(relay, 3), attempt(other, 4);
	getcontext(&task);
	task.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, task.uc_link = &scheduler;
	makecontext(&task, coroutine, 0);
	resume(0);
	relay(6);
	pthread_t thread;
	pthread_create(&thread, 0, resume, 0);
	return pthread_join(thread, 0);
}
