// A library whose working function is called WORK.
#include "spin.h"
NOINLINE void WORK(int ms) { burn(ms); }
void run(int ms) { WORK(ms); STAY; }
