// remap HOW [MS]: puts anonymous memory in the place of its own code, as servers do to get huge pages.
//   protect   moves a copy there, and then drops the right to write it
//   move      protects a copy and then moves it there, which the kernel does not report
//   fill      maps writable memory there, and copies the code into it only later
//   other     puts other code over the page of `victim`, and runs that
#define _GNU_SOURCE
#include "spin.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, RX = PROT_READ | PROT_EXEC, RWX = RX | PROT_WRITE };
extern char _init[], etext[];

// Each of these is alone on its page, so it can be gone for a while.
#define OWN_PAGE __attribute__((section("movable"), aligned(PAGE)))
OWN_PAGE NOINLINE void victim(void) { STAY; }
OWN_PAGE NOINLINE void leaf(void) { for (long n = 500000; n--;) STAY; }

NOINLINE void middle(void) { leaf(); STAY; }
NOINLINE void outer(double ms) { for (double end = cpu_ms() + ms; cpu_ms() < end;) middle(); STAY; }
NOINLINE void before(void) { burn(100); }

static char *page_of(void *address) { return (char *)((uintptr_t)address & -PAGE); }

static char *copy_of(char *start, size_t size) {
  return memcpy(mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), start, size);
}

static void move(char *copy, char *start, size_t size, int protection) {
  mprotect(copy, size, protection);
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) exit(1);
}

static void replace(void *page) {
  if (mmap(page, PAGE, RWX, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) exit(1);
}

int main(int argc, char **argv) {
  char *start = page_of(_init);
  size_t size = page_of(etext + PAGE - 1) - start;
  if (!strcmp(argv[1], "protect")) {
    move(copy_of(start, size), start, size, RWX);
    mprotect(start, size, RX);
  } else if (!strcmp(argv[1], "move")) {
    move(copy_of(start, size), start, size, RX);
  } else if (!strcmp(argv[1], "fill")) {
    char *copy = copy_of(page_of(leaf), PAGE);
    replace(leaf);
    before();
    memcpy(leaf, copy, PAGE);
  } else {
    // push rbp; mov rbp, rsp; mov ecx, 0x100000; 1: dec ecx; jnz 1b; pop rbp; ret
    static const char loop[] = "\x55\x48\x89\xe5\xb9\0\0\x10\0\xff\xc9\x75\xfc\x5d\xc3";
    replace(victim);
    memcpy(victim, loop, sizeof loop);
    mprotect(victim, PAGE, RX);
    void (*volatile generated)(void) = victim;
    while (cpu_ms() < 200) generated();
    return 0;
  }
  fclose(fopen("ready", "w"));
  outer(argc > 2 ? atof(argv[2]) : 300);
}
