// crowd N SECONDS: starts N short programs, evenly over that time.
#include "spin.h"
#include <sys/wait.h>
#include <unistd.h>
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}
NOINLINE uint64_t brief(void) { return spin(1, 400000); }
int main(int argc, char **argv) {
  if (argc < 3) return brief() == 42;
  double start = now(), count = atof(argv[1]), seconds = atof(argv[2]);
  for (int i = 0; i < count; i++) {
    double early = start + seconds * i / count - now();
    if (early > 0) usleep(early * 1e6);
    if (!fork()) { execl(argv[0], argv[0], NULL); _exit(127); }
    wait(0);
  }
}
