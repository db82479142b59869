// faults PAGES: touch takes that many page faults, and then work runs for 200 ms and takes none.
#include "spin.h"
#include <sys/mman.h>
#include <unistd.h>
NOINLINE void touch(volatile char *page, long size, long count) { for (; count--; page += size) *page = 1; }
NOINLINE void work(void) { burn(200); }
int main(int argc, char **argv) {
  long size = getpagesize(), count = atol(argv[1]);
  char *pages = mmap(0, size * count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(pages, size * count, MADV_NOHUGEPAGE);
  touch(pages, size, count);
  work();
}
