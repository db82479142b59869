// inlined: main > caller > (outer > (left | right) > leaf), where all in brackets is inlined. It is C and C++.
#include "spin.h"
#define INLINE inline __attribute__((always_inline))
#ifdef __cplusplus
namespace shop { struct Cart {
#endif
static INLINE uint64_t leaf(uint64_t x, long n) {
  while (n--) {
    x = x * 6364136223846793005ULL + 1;
    __asm__ volatile("" : "+r"(x));
  }
  return x;
}
static INLINE uint64_t left(uint64_t x) { return leaf(x, 100000) + 1; }
static INLINE uint64_t right(uint64_t x) { return leaf(x, 100001) ^ 5; }
static INLINE uint64_t outer(uint64_t x) {
  x = left(x);
  return right(x);
}
#ifdef __cplusplus
}; }
#define outer shop::Cart::outer
#endif
NOINLINE uint64_t caller(uint64_t x) { return outer(x); }
int main(void) {
  for (uint64_t x = 1; cpu_ms() < 80;) x = caller(x);
  STAY;
}
