// -O2: an error path clears a pointer, and longjmp comes back to its use.
#include <setjmp.h>
#include <signal.h>

static sigjmp_buf again;
static _Thread_local int *volatile current;

static void on_timeout(int signal) {
	current = 0; // BUG
	siglongjmp(again, 1);
}

int main(void) {
	static int state;
	current = &state;
	signal(SIGALRM, on_timeout);
	if (!sigsetjmp(again, 1)) raise(SIGALRM);
	return *current; // way
}
