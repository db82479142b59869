// calls_c: works in C code that never calls Go, and that leaves the frame pointer's register alone.
package main

/*
static volatile unsigned long sink;

__attribute__((noipa)) void in_c(void) {
  unsigned long x = sink;
  for (int n = 0; n < 200000000; n++) x = x * 6364136223846793005 + 1;
  sink = x;
}

__attribute__((noipa)) void c_outer(void) {
  in_c();
  sink++;
}
*/
import "C"

//go:noinline
func callsC() { C.c_outer() }

func main() { callsC() }
