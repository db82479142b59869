// brief threads|processes COUNT: starts COUNT of them, one after another. Each works for 0.2 ms.
// brief kernel MS: spends that long in the kernel.
// Then it prints the milliseconds of CPU time that it and its children have used.
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
static void *work(void *unused) {
  while (cpu_ms() < 0.2) spin(1, 10000);
  return unused;
}
static double used_ms(int who) {
  struct rusage usage;
  getrusage(who, &usage);
  struct timeval user = usage.ru_utime, kernel = usage.ru_stime;
  return (user.tv_sec + kernel.tv_sec) * 1e3 + (user.tv_usec + kernel.tv_usec) / 1e3;
}
int main(int argc, char **argv) {
  long count = atol(argv[2]);
  if (!strcmp(argv[1], "threads")) {
    for (pthread_t thread; count--; pthread_join(thread, 0)) pthread_create(&thread, 0, work, 0);
  } else if (!strcmp(argv[1], "processes")) {
    for (; count--; wait(0)) if (!fork()) work(0), _exit(0);
  } else {
    static char buffer[1 << 18];
    int source = open("/dev/urandom", O_RDONLY);
    while (cpu_ms() < count) if (read(source, buffer, sizeof buffer) < 0) return 1;
  }
  printf("%f\n", used_ms(RUSAGE_SELF) + used_ms(RUSAGE_CHILDREN));
}
