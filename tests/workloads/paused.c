// paused: says that it is ready, and waits for a signal.
#include "spin.h"
#include <unistd.h>
NOINLINE void waits(void) { fputs("ready\n", stderr); pause(); STAY; }
int main(void) { waits(); STAY; }
