// Inlined functions that differ only in their scopes or parameters. gcc gives none a linkage name.
#include "spin.h"
#define INLINE __attribute__((always_inline))
#define WORK for (long n = 2000000; n--;) __asm__ volatile("")

namespace shop {
struct Item { int price; };
namespace {
struct Reader { INLINE void step(long, const Item &) const { WORK; } };
struct Writer {
  INLINE void step(unsigned long) { WORK; }
  INLINE void step(const char *const, void (*)(int)) { WORK; }
};
}
static inline INLINE void step() { WORK; }
}

NOINLINE void caller(shop::Item item) {
  shop::Reader().step(1, item);
  shop::Writer().step(1);
  shop::Writer().step("", nullptr);
  shop::step();
  [](int) INLINE { WORK; }(1);
  [](int) INLINE { WORK; }(2);
}

int main() {
  while (cpu_ms() < 100) caller({1});
}
