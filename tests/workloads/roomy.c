// roomy ROUNDS: work below a frame of 400 KB, from each of two calls in it. Between rounds, the same
// part of the stack is used by 800 small frames.
// roomy ROUNDS threads: two threads stay below such a frame, on stacks that are aligned to 2 MB.
#include "spin.h"
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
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
NOINLINE void *in_thread(void *rounds) {
  for (int round = atoi(rounds); round--;) roomy();
  return NULL;
}
int main(int argc, char **argv) {
  if (argc == 2) {
    for (int round = atoi(argv[1]); round--;) { roomy(); nested(799); }
    return 0;
  }
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    void *stack = (void *)((size_t)(512 + 2 * i) << 20);
    stack = mmap(stack, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_setstack(&attributes, stack, 2 << 20);
    pthread_create(&threads[i], &attributes, in_thread, argv[1]);
  }
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
