// callers CALL_MS TOTAL_MS: two callers take turns above the same deep recursion. Their frames are
// alike, and each has a leaf of its own. TOTAL_MS is CPU time.
#include "spin.h"
static double call_ms;
static void (*volatile leaf)(void);
static inline double wall_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}
NOINLINE void recurse(int depth) {
  volatile char pad[496]; pad[0] = 0;
  if (depth) recurse(depth - 1 + pad[0]); else leaf();
  STAY;
}
#define SIDE(x) \
  NOINLINE void leaf_##x(void) { for (double end = wall_ms() + call_ms; wall_ms() < end;) spin(1, 5000); __asm__ volatile("#" #x); } \
  NOINLINE void caller_##x(void) { leaf = leaf_##x; recurse(200); STAY; }
SIDE(a) SIDE(b)
int main(int argc, char **argv) {
  call_ms = atof(argv[1]);
  for (double end = atof(argv[2]); cpu_ms() < end;) { caller_a(); caller_b(); }
}
