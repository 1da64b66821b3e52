/* Calls through the PLT, in two threads. With an argument, it runs that program instead. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile int sink;
static const char *volatile text = "hello";

static void leaf(void) { sink++; }

static void *worker(void *unused) {
    for (int i = 0; i < 300; i++)
        leaf();
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1)
        execv(argv[1], argv + 1);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    sink = strlen(text);
    puts(text);
    return 0;
}
