// What a 32-bit Python 3.10 exports. It is for x86, and needs no C library.
char _PyRuntime[4096];

void PyIter_Send(void) {}

void PyEval_EvalCode(void) { for (volatile int n = 0; n < 200000000; n++); }

void _start(void) {
  PyEval_EvalCode();
  __asm__ volatile("int $0x80" ::"a"(1), "b"(0)); // exit(0)
}
