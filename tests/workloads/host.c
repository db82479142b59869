// host STEP...: each step loads a library and runs it, or does something to the last one.
//   PATH    load, run and unload; prints the library's address
//   +PATH   load and keep      run   run the kept one      !COMMAND   a shell command
//   work    work in host_work  clock read the clock through the vdso
#include "spin.h"
#include <dlfcn.h>
#include <string.h>
NOINLINE void host_work(void) { burn(150); }
NOINLINE void read_clock(void) {
  struct timespec t;
  while (cpu_ms() < 300) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &t);
}
int main(int argc, char **argv) {
  void (*run)(int) = 0;
  for (int i = 1; i < argc; i++) {
    const char *step = argv[i];
    if (!strcmp(step, "work")) host_work();
    else if (!strcmp(step, "clock")) read_clock();
    else if (!strcmp(step, "run")) run(150);
    else if (*step == '!') { if (system(step + 1)) return 1; }
    else {
      void *library = dlopen(step + (*step == '+'), RTLD_NOW);
      if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
      run = dlsym(library, "run");
      if (*step != '+') { printf("%p\n", (void *)run); run(150); dlclose(library); }
    }
  }
  fflush(stdout);
  _Exit(0); // a library that has been tampered with must not run its destructors
}
