// What a Python of a version that does not exist yet exports.
#include "../spin.h"

const unsigned long Py_Version = 0x036300f0;
char _PyRuntime[4096];

__attribute__((noinline)) void PyEval_EvalCode(void) { burn(100); }

int main(void) {
  PyEval_EvalCode();
  return 0;
}
