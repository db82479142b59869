// chain [MS]: main > outer > middle > inner, and all the work is in inner.
#include "spin.h"
NOINLINE void inner(int ms) { burn(ms); }
NOINLINE void middle(int ms) { volatile char pad[200]; pad[0] = 1; inner(ms + pad[0] - 1); STAY; }
NOINLINE void outer(int ms) { middle(ms); STAY; }
int main(int argc, char **argv) { outer(argc > 1 ? atoi(argv[1]) : 200); STAY; }
