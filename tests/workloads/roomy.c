// roomy ROUNDS: work below a frame of 400 KB, from each of two calls in it. Between rounds, the same
// part of the stack is used by 800 small frames.
#include "spin.h"
#include <string.h>
NOINLINE void inner(int ms) { burn(ms); }
NOINLINE void left(void) { inner(150); STAY; }
NOINLINE void right(void) { inner(151); STAY; }
NOINLINE void roomy(void) {
  char room[400 << 10];
  memset(room, 1, sizeof room);
  __asm__ volatile("" :: "r"(room) : "memory");
  left(); right(); STAY;
}
NOINLINE void other(void) { burn(30); }
NOINLINE void nested(int depth) {
  volatile char pad[600]; pad[0] = 1;
  if (depth) nested(depth - pad[0]); else other();
  STAY;
}
int main(int argc, char **argv) {
  for (int round = atoi(argv[1]); round--;) { roomy(); nested(799); }
}
