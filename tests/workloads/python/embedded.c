// embedded SCRIPT ARGUMENT...: a program of its own, which loads libpython late and runs a script on a thread.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "../spin.h"

static int count, status;
static char **arguments;

static void *run_script(void *library) {
  int (*run)(int, char **) = dlsym(library, "Py_BytesMain");
  status = run(count, arguments);
  return NULL;
}

int main(int argc, char **argv) {
  count = argc, arguments = argv;
  burn(30);
  pthread_t thread;
  pthread_create(&thread, NULL, run_script, dlopen(getenv("LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL));
  pthread_join(thread, NULL);
  return status;
}
