// varied [MS]: goes round and round through every kind of frame, with little work in any.
#include "spin.h"
#include <alloca.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
static volatile int sink, small = 3;
NOINLINE void touch(volatile char *bytes) { bytes[0] = 1; sink += bytes[0]; }
NOINLINE void large(void) { volatile char pad[5000]; touch(pad); STAY; }
NOINLINE void dynamic(int n) { touch(alloca(n * 24)); large(); STAY; }
NOINLINE void realigned(int n) {
  _Alignas(64) volatile char aligned[64];
  volatile char variable[n];
  touch(aligned); touch(variable); dynamic(n); STAY;
}
NOINLINE long crowded(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
  if (a == 0) return b; // a way out before the prologue
  long r = crowded(a - 1, c, d, e, f, g, h, i, b);
  return r * a + b * c + d * e + f * g + h * i;
}
NOINLINE void jumps(int n) { sink++; realigned(n); }
NOINLINE int compare(const void *a, const void *b) { large(); return *(const int *)a - *(const int *)b; }
NOINLINE void sorts(void) { int v[] = {small, 1, 2}; qsort(v, 3, sizeof *v, compare); sink += v[0]; }
NOINLINE void handler(int number) { realigned(number); STAY; }
#ifdef LIBRARY // much of the C library's own code, some of it in assembly
NOINLINE void library(void) {
  char *text = calloc(small, 100);
  snprintf(text, 99, "%5.2f %x %s", pow(small, 0.3) + sin(small), sink / small, "end");
  memcpy(text + 101, text, 30 * small);
  sink += strtod(text, 0) + strtol(text, 0, 10) + !strstr(text, "end") + strcmp(text, text + 101);
  free(text);
}
#endif
NOINLINE void round_trip(void) {
  jumps(small);
  sink += crowded(small, 1, 2, 3, 4, 5, 6, 7, 8);
  raise(SIGUSR1);
  sorts();
#ifdef LIBRARY
  library();
#endif
  sink += strlen(getenv("PATH"));
}
// The signals keep it in the kernel for most of its time, where it is not sampled.
static double user_ms(void) {
  struct rusage used;
  getrusage(RUSAGE_SELF, &used);
  return used.ru_utime.tv_sec * 1e3 + used.ru_utime.tv_usec / 1e3;
}
int main(int count, char **words) {
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
  for (double end = count > 1 ? atol(words[1]) : INFINITY; user_ms() < end;)
    for (int left = 1000; left--;) round_trip();
}
