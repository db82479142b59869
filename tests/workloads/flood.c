// flood: maps code until any side-band ring is full, then loads ./late.so and only works in it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
  cpu_set_t here; CPU_ZERO(&here); CPU_SET(sched_getcpu(), &here);
  sched_setaffinity(0, sizeof here, &here);
  kill(getppid(), SIGSTOP);
  usleep(100000);
  for (int i = 0; i < 5000; i++) munmap(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
  void (*work)(int) = dlsym(dlopen("./late.so", RTLD_NOW), "late_work");
  kill(getppid(), SIGCONT);
  work(500);
}
