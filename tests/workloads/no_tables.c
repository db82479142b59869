// A library to be built without unwind tables or frame pointers, and with -DMAIN its caller, which has both.
#include "spin.h"
#include <unistd.h>
void entry(void), never_returns(void);
#ifdef MAIN
NOINLINE void via_entry(void) { entry(); STAY; }
NOINLINE void via_never_returns(void) { never_returns(); STAY; }
int main(void) { via_entry(); via_never_returns(); STAY; }
#else
NOINLINE void inner(void) { volatile char pad[300]; pad[0] = 0; burn(150); pad[299] = 0; }
NOINLINE void sized_at_run_time(int size) { volatile char pad[size]; pad[0] = 0; inner(); STAY; }
NOINLINE void entry(void) { volatile char pad[64]; pad[0] = 0; sized_at_run_time(getpid() % 100 + 1); STAY; }
// Once it has lost its symbol, nothing shows how large its frame is.
NOINLINE static void last(void) { volatile char pad[200]; pad[0] = 0; burn(150); _exit(0); }
NOINLINE void never_returns(void) { last(); }
#endif
