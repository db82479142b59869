// Waits for ever in `waits`, below `outer` and a `switch`. It makes the file `ready` first.
// Given a number, it has a frame of that size in place of the `switch`.
#include "spin.h"
#include <sys/epoll.h>
NOINLINE void waits(void) { struct epoll_event event; epoll_wait(epoll_create1(0), &event, 1, -1); STAY; }
NOINLINE void chooses(int which) {
  volatile char pad[100];
  switch (which) {
    case 0: pad[0] = puts("0"); break;
    case 1: waits(); pad[1] = 1; break;
    case 2: pad[2] = rand(); break;
    case 3: srand(pad[3]); break;
    case 4: pad[4] = getchar(); break;
    case 5: putchar(pad[5]); break;
  }
  STAY;
}
NOINLINE void outer(int which) { fclose(fopen("ready", "w")); chooses(which); STAY; }
NOINLINE void varies(int size) { volatile char pad[size]; pad[0] = fclose(fopen("ready", "w")); waits(); STAY; }
int main(int argc, char **argv) { if (argc > 1) varies(atoi(argv[1])); else outer(argc); STAY; }
