// misleading KIND: works in `inner`, below code whose instructions are easy to misread.
#include "spin.h"
#include <string.h>
NOINLINE void inner(void) { burn(100); }
// It leaves return addresses all over the stack that `probes` uses next.
NOINLINE void earlier(int depth) { if (depth) earlier(depth - 1); STAY; }
// With -fstack-clash-protection, a loop makes its frame a page at a time.
NOINLINE void probes(void) { volatile char pad[20000]; pad[0] = 0; inner(); exit(0); }
NOINLINE __attribute__((noreturn)) void dies(long a, long b, long c, long d, long e, long f, long g, long h) {
  inner();
  exit(g + h);
}
// With -Os, the call that never returns is followed by the epilogue, with two arguments still pushed.
NOINLINE void pushes(int is_last) { rand(); if (is_last) dies(1, 2, 3, 4, 5, 6, 0, 0); rand(); STAY; }
int main(int argc, char **argv) {
  if (!strcmp(argv[1], "probes")) earlier(3000), probes();
  pushes(argc == 2);
  STAY;
}
