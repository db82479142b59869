// A 32-bit program without a C library, for x86 and Arm.
__attribute__((noinline)) void inner(void) { for (volatile int n = 0; n < ROUNDS; n++); }
void _start(void) {
  inner();
#ifdef __arm__
  __asm__ volatile("mov r7, #1; mov r0, #0; svc 0");
#else
  __asm__ volatile("int $0x80" :: "a"(1), "b"(0));
#endif
}
