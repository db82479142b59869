// The C half of `cgo`. Its functions use the frame pointer's register for other things.
#include <pthread.h>

#include "_cgo_export.h"

#ifdef __x86_64__
#define CLOBBER_FRAME_POINTER() __asm__ volatile("mov $1, %%ebp" ::: "rbp")
#else
#define CLOBBER_FRAME_POINTER()
#endif

#define FUNCTION __attribute__((noipa))

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void spin(void) {
  unsigned long x = sink;
  for (int n = 0; n < 40000000; n++) x = x * 6364136223846793005 + 1;
  sink = x;
}

FUNCTION void in_c(void) { spin(); }

FUNCTION void c_outer(void) {
  CLOBBER_FRAME_POINTER();
  in_c();
  sink++;
}

FUNCTION void in_deep_c(void) { spin(); }

// Its frame is deeper than the kernel's copy of the stack.
FUNCTION void c_deep(void) {
  volatile char buffer[80 << 10];
  buffer[0] = 1;
  in_deep_c();
  sink += buffer[0];
}

FUNCTION void after_callback(void) { spin(); }

FUNCTION void in_nested_c(void) {
  CLOBBER_FRAME_POINTER();
  spin();
}

FUNCTION void c_calls_back(void) {
  CLOBBER_FRAME_POINTER();
  goCallback();
  after_callback();
  sink++;
}

FUNCTION void *c_thread(void *unused) {
  CLOBBER_FRAME_POINTER();
  goFromThread();
  return unused;
}

void run_c_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, c_thread, NULL);
  pthread_join(thread, NULL);
}
