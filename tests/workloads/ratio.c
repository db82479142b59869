// ratio: heavy and light take turns, with work in the ratio 3:1.
#include "spin.h"
NOINLINE uint64_t heavy(uint64_t x, long n) { return spin(x, 3 * n); }
NOINLINE uint64_t light(uint64_t x, long n) { return spin(x, n); }
int main(void) {
  uint64_t x = 1;
  while (cpu_ms() < 2000) {
    long n = 20000 + (x >> 48); // uneven, so that the turns cannot fall in step with the samples
    x = light(heavy(x, n), n);
  }
  return x == 42;
}
