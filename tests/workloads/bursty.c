// `burst` takes 96% of the page faults in a short time, and `trickle` takes the rest slowly. Sampled
// at a frequency, `burst` therefore gets few samples with long periods.
#include <stddef.h>
#include <sys/mman.h>

#define PAGE 4096

static inline __attribute__((always_inline)) void touch(size_t size, int pause) {
  volatile char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void *)memory, size, MADV_NOHUGEPAGE);
  for (size_t at = 0; at < size; at += PAGE) {
    memory[at] = 1;
    for (volatile int i = 0; i < pause; i++) {
    }
  }
}

__attribute__((noinline)) void burst(void) { touch(200 << 20, 0); }

__attribute__((noinline)) void trickle(void) { touch(8 << 20, 100000); }

int main(void) {
  trickle();
  burst();
  return 0;
}
