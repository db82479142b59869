// Runs generated code that has no unwind records, and that uses the frame pointer as a counter.
#include <string.h>
#include <sys/mman.h>
#include "spin.h"
#ifdef __x86_64__
// sub $72,%rsp; push %rbp; mov %edi,%ebp; 1: dec %ebp; jnz 1b; pop %rbp; add $72,%rsp; ret
static const unsigned char code[] = {0x48, 0x83, 0xec, 72, 0x55, 0x89, 0xfd, 0xff, 0xcd, 0x75, 0xfc, 0x5d, 0x48, 0x83, 0xc4, 72, 0xc3};
#else
// stp x29,x30,[sp,#-16]!; mov w29,w0; mov x30,#0; 1: subs w29,w29,#1; b.ne 1b; ldp x29,x30,[sp],#16; ret
static const uint32_t code[] = {0xa9bf7bfd, 0x2a0003fd, 0xd280001e, 0x710007bd, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif
int main(void) {
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  __builtin___clear_cache(page, page + sizeof code);
  while (cpu_ms() < 150) ((void (*)(int))page)(1000000);
}
