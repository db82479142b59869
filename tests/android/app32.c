// An app for 32-bit ARM, with the same stack as zygote's others. It needs no libc, and so no toolchain but clang.
enum { NANOSLEEP = 162, PRCTL = 172, PR_SET_NAME = 15 };
#define NOINLINE __attribute__((noinline, disable_tail_calls))
static void call(long number, long first, long second) {
  register long r0 __asm__("r0") = first, r1 __asm__("r1") = second, r7 __asm__("r7") = number;
  __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r7) : "memory");
}
NOINLINE void app_work(void) {
  for (long n = 10000000; n--;) __asm__ volatile("");
}
NOINLINE void start(void) {
  for (;;) {
    app_work();
    call(NANOSLEEP, (long)(long[]){0, 50000000}, 0);
  }
}
NOINLINE int main(int count, char **words) {
  char *end = words[count - 1];
  while (*end) end++;
  call(PRCTL, PR_SET_NAME, (long)(end - 15));
  start();
  return 0;
}
// The tables in .ARM.exidx refer to these, which only an exception would call.
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
__asm__(".global _start; .type _start, %function; _start: .fnstart; .cantunwind; ldr r0, [sp]; add r1, sp, #4; bl main; .fnend; .size _start, . - _start");
