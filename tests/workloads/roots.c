// roots KIND: works in `inner`, on a stack that starts in a way that no unwind table marks.
#include "spin.h"
#include <pthread.h>
#include <string.h>
NOINLINE void inner(void) { burn(150); }
NOINLINE void outer(void) { inner(); STAY; }
NOINLINE void *in_thread(void *unused) { outer(); return 0; }

#ifdef __GLIBC__
#include <ucontext.h>
NOINLINE void in_fiber(void) { outer(); STAY; }
NOINLINE void run_fiber(void *stack, size_t size) {
  static ucontext_t own, fiber;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
  fiber.uc_link = &own;
  makecontext(&fiber, in_fiber, 0);
  swapcontext(&own, &fiber);
}
#endif

#ifdef __x86_64__
// As small coroutine libraries do, it starts a function on a new stack, with a return address of 0.
NOINLINE void in_bare_fiber(void) { outer(); exit(0); }
NOINLINE void run_bare_fiber(char *top) {
  __asm__ volatile("mov %0, %%rsp; push $0; jmp *%1" :: "r"(top), "r"(in_bare_fiber));
}
#endif

int main(int argc, char **argv) {
#define IS(kind) !strcmp(argv[1], kind)
  enum { SIZE = 1 << 14 };
  char local[SIZE] = {0};
  pthread_t thread;
  if (IS("main")) outer();
  if (IS("thread")) pthread_create(&thread, 0, in_thread, 0), pthread_join(thread, 0);
#ifdef __GLIBC__
  if (IS("fiber")) run_fiber(calloc(1, SIZE), SIZE);
  if (IS("fiber-in-main")) run_fiber(local, SIZE);
#endif
#ifdef __x86_64__
  if (IS("bare-fiber")) run_bare_fiber((char *)calloc(2, SIZE) + SIZE);
#endif
  STAY;
}
