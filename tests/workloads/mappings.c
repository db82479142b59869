// mappings COUNT: makes that many executable mappings, and runs code in each for a moment.
#include "spin.h"
#include <string.h>
#include <sys/mman.h>

NOINLINE void work(void) { spin(1, 50000); }

int main(int argc, char **argv) {
  // push rbp; mov rbp, rsp; call rdi; pop rbp; ret
  static const char calls_argument[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
  long count = atol(argv[1]), page = 4096;
  char *pages = mmap(0, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (long index = 0; index < count; index++) {
    char *code = memcpy(pages + index * page, calls_argument, sizeof calls_argument);
    // The kernel would merge neighbours that have the same rights.
    if (mprotect(code, page, PROT_READ | PROT_EXEC | (index % 2 ? PROT_WRITE : 0))) return 1;
    ((void (*)(void (*)(void)))code)(work);
  }
}
