// Preloaded, it makes a program start with 32 MB of memory in use. Its children do not get it.
#include <stdlib.h>
#include <string.h>
char ballast[32 << 20];
__attribute__((constructor)) static void fill(void) {
  unsetenv("LD_PRELOAD");
  memset(ballast, 1, sizeof ballast);
}
