// LeakSanitizer attaches to its own process at exit.
// flags: -fsanitize=leak
// variants: plain
#include "harness/harness.h"

int main(void) { free(strdup("no leak")); }
