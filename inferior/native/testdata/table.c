#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

struct { int before, rows[1000], after; } table;
int a, b, c, d, e, f;

int main(void) {
  struct block { int words[64]; } local = {{0}}, *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  table.before = table.after = 1; /* ready */
  table.rows[700] = 7;
  read(open("/dev/zero", O_RDONLY), &table.rows[700], sizeof(int));
  f = 6;
  local.words[40] = 4;
  shared->words[1] = 5;
  return shared->words[2] != 9;
}
