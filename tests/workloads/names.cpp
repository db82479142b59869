// A C++ name with a namespace, a template and parameters.
#include "spin.h"
namespace shapes {
template <typename T> struct Circle {
  NOINLINE static void grow(T ms, const char *) { burn(ms); }
};
}
int main(int, char **argv) { shapes::Circle<int>::grow(150, argv[0]); STAY; }
