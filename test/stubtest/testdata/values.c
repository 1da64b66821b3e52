/* Something of everything to look at: arguments, environment, locals, thread-locals and a loop. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__thread int own = 5;
int total;
const char *greeting = "hello";

void ready(void) {}

int add(int n) {
  total += n;
  return total;
}

void in_worker(void) {}
static void *worker(void *library) {
  own = 6;
  in_worker();
  if (library) ((void (*)(int))dlsym(library, "set_plugin_own"))(8);
  in_worker();
  return 0;
}

int main(int argc, char **argv) {
  char directory[4096];
  const char *plugin = getenv("PLUGIN");
  void *library = plugin ? dlopen(plugin, RTLD_NOW) : 0;
  pthread_t thread;
  for (int i = 1; i < argc; i++) printf("arg <%s>\n", argv[i]);
  printf("PROBE <%s> in <%s>\n", getenv("PROBE") ?: "", getcwd(directory, sizeof directory));
  fflush(stdout);
  ready();
  for (int i = 0; i < 100; i++) add(i);
  if (getenv("CRASH")) *(volatile int *)0x1230 = 1;
  pthread_create(&thread, 0, worker, library);
  pthread_join(thread, 0);
  ready();
  return 3;
}
