// frames KIND [DEPTH]: works in `inner` for $MS milliseconds, under a kind of frame that unwinders get wrong.
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
static int ms = 200;
NOINLINE void inner(void) { burn(ms); }
NOINLINE void plain(void) { volatile char pad[40]; pad[0] = 0; inner(); STAY; }
NOINLINE void realigned(int n) {
  _Alignas(64) volatile char aligned[64];
  volatile char variable[n];
  aligned[0] = variable[0] = 0; plain(); STAY;
}
NOINLINE void handler(int number) { inner(); STAY; }
NOINLINE void interrupted(void) { raise(SIGUSR1); STAY; }
NOINLINE void interrupted_in_libc(void) { kill(getpid(), SIGUSR1); STAY; }
// Most of its frame is never touched, and the kernel's copy stops at the first such page.
NOINLINE void untouched(void) { char pad[100000]; __asm__ volatile("" :: "r"(pad)); plain(); STAY; }
NOINLINE void untouched_leaf(void) { char pad[100000]; __asm__ volatile("" :: "r"(pad)); burn(ms); }
NOINLINE void nested(int depth) { volatile char pad[100]; pad[0] = 0; if (depth > 1) nested(depth - 1); else inner(); STAY; }
NOINLINE void *in_thread(void *depth) { nested((long)depth); return 0; }
NOINLINE void spawns(void) {
  while (cpu_ms() < ms) { pid_t child = vfork(); if (!child) _exit(0); waitpid(child, 0, 0); }
}
#if defined __x86_64__ || defined __i386__
// Some CPUs hardly ever take a timer's interrupt in a stub, so it is made to fault. The loop has a page to itself.
NOINLINE __attribute__((aligned(4096))) void calls_out(void) {
  long stub;
#ifdef __x86_64__
  __asm__("lea sched_getcpu@PLT(%%rip), %0" : "=r"(stub));
#else
  __asm__("call 1f; jmp sched_getcpu@PLT; 1: pop %0; add 1(%0), %0; add $5, %0" : "=r"(stub));
#endif
  for (int n = 100; n--;) madvise((void *)(stub & -4096), 4096, MADV_DONTNEED), sched_getcpu();
  __asm__ volatile(".balign 4096");
}
#endif
#ifdef __x86_64__
// Its frame is found from r12 alone, which the functions below it save and overwrite.
__asm__(".globl by_register; .type by_register, @function; by_register: .cfi_startproc;"
        "push %r12; .cfi_def_cfa_offset 16; .cfi_offset r12, -16; mov %rsp, %r12; .cfi_def_cfa_register r12;"
        "sub $64, %rsp; call overwrites; mov %r12, %rsp; .cfi_def_cfa_register rsp; pop %r12; .cfi_def_cfa_offset 8;"
        "ret; .cfi_endproc; .size by_register, . - by_register");
void by_register(void);
NOINLINE void overwrites(void) { __asm__ volatile("xor %%r12, %%r12" ::: "r12"); plain(); STAY; }
#endif
int main(int argc, char **argv) {
#define IS(kind) !strcmp(argv[1], kind)
  long number = argc > 2 ? atol(argv[2]) : 0;
  struct sigaction action = {.sa_handler = handler, .sa_flags = IS("altstack") || IS("altstack-plt") ? SA_ONSTACK : 0};
  sigaltstack(&(stack_t){mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0, 1 << 16}, 0);
  sigaction(SIGUSR1, &action, 0);
  pthread_t thread;
  if (getenv("MS")) ms = atoi(getenv("MS"));
  if (IS("realigned")) realigned(argc * 100);
  if (IS("signal") || IS("altstack")) interrupted();
  if (IS("altstack-plt")) interrupted_in_libc();
  if (IS("untouched")) untouched();
  if (IS("untouched-leaf")) untouched_leaf();
  if (IS("nested")) nested(number);
  if (IS("thread")) pthread_create(&thread, 0, in_thread, (void *)number), pthread_join(thread, 0);
  if (IS("vfork")) spawns();
#if defined __x86_64__ || defined __i386__
  if (IS("plt")) calls_out();
#endif
#ifdef __x86_64__
  if (IS("register")) by_register();
#endif
  STAY;
}
