// maze MS [DEPTH]: stacks of 60 frames or of DEPTH, each a random choice of two, so that hardly any comes twice.
#include "spin.h"
NOINLINE uint64_t turn(int depth, uint64_t path) {
  if (!depth) return spin(path, 20000);
  if (path >> depth % 64 & 1) { path = turn(depth - 1, path); __asm__ volatile("nop"); return path + 1; }
  return turn(depth - 1, path) ^ 3;
}
int main(int argc, char **argv) {
  uint64_t path = 1;
  while (cpu_ms() < atoi(argv[1])) path = turn(argc > 2 ? atoi(argv[2]) : 60, path);
  return path == 42;
}
