// art LIBART APK JNI_OFFSET: runs on a stack that ART could have made, with return addresses in the
// real libart.so, whose descriptors it fills in. From the root: `construct`, Cart.add in nterp, a
// method from the JIT, Cart.total in nterp, the JNI trampoline, a native method in the APK, generated
// code with only a frame pointer, and the leaf. Half way, another method takes the compiled one's place.
// The places in libart come as macros, from its tables.
#define _GNU_SOURCE
#include "../workloads/spin.h"
#include <alloca.h>
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
struct entry { struct entry *next, *previous; const void *file; uint64_t size, time; uint32_t seqlock; };
struct descriptor { uint32_t version, action; struct entry *relevant, *head; char magic[8]; uint32_t flags, size, entry_size, seqlock; uint64_t time; };
static char *libart, *apk, *first_method, *code_cache = (char *)0x50000000;
static size_t apk_size;

static char *map(const char *path, size_t *size) {
  int file = open(path, O_RDONLY);
  return mmap(0, *size = lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
}
static char *load(const char *path) {
  size_t size, page = getpagesize();
  Elf64_Ehdr *elf = (void *)map(path, &size);
  char *base = mmap(0, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (Elf64_Phdr *it = (void *)elf + elf->e_phoff, *end = it + elf->e_phnum; it < end; it++) {
    size_t slack = it->p_vaddr % page;
    int rights = PROT_READ | (it->p_flags & PF_X ? PROT_EXEC : 0) | (it->p_flags & PF_W ? PROT_WRITE : 0);
    if (it->p_type == PT_LOAD) mmap(base + it->p_vaddr - slack, it->p_filesz + slack, rights, MAP_PRIVATE | MAP_FIXED, open(path, O_RDONLY), it->p_offset - slack);
  }
  return base;
}
static void announce(struct descriptor *list, const void *file, size_t size) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  struct entry *entry = malloc(sizeof *entry);
  *entry = (struct entry){0, 0, file, size, t.tv_sec * 1000000000ull + t.tv_nsec, 2};
  list->seqlock++; __sync_synchronize();
  list->head = entry; list->time = entry->time;
  __sync_synchronize(); list->seqlock++;
}
// The file is announced where it is mapped, and only a reader of the list touches it.
static char *compile(const char *path) {
  size_t size;
  char *file = map(path, &size);
  announce((void *)libart + JIT_DESCRIPTOR, file, size);
  return file;
}
static int has_been_read(const char *file) {
  uint64_t entry = 0;
  int pagemap = open("/proc/self/pagemap", O_RDONLY);
  pread(pagemap, &entry, sizeof entry, (uintptr_t)file / getpagesize() * sizeof entry);
  close(pagemap);
  return entry >> 63; // the page is present
}
// A method that is gone before anyone has read the list can have no name.
static void wait_until_read(const char *file) {
  for (int tries = 3000; tries-- && !has_been_read(file);) usleep(10000);
}
static char *in_apk(const char *bytes) { return memmem(apk, apk_size, bytes, 4); }

NOINLINE void before(void) { burn(700); __asm__ volatile("#before"); }
NOINLINE void after(void) { burn(700); __asm__ volatile("#after"); }
NOINLINE void script(void) {
  before();
  wait_until_read(first_method);
  char *successor = compile("successor.elf");
  after();
  wait_until_read(successor);
  usleep(600000); // its methods can be asked for only while it lives
  _exit(0);
}

// nterp has 160 bytes of saved registers, and finds them through the word before where x25 points.
static uint64_t *interpreter(uint64_t *frame, void *return_address) {
  frame[0] = (uint64_t)(frame + 2);
  frame[2 + 19] = (uint64_t)return_address;
  return frame + 1;
}
NOINLINE __attribute__((optimize("no-omit-frame-pointer"))) void construct(void *native, void *generated, int words) {
  uint64_t *jni = memset(alloca(8 * words), 0, 8 * words), *total = jni + 28, *compiled = total + 22, *add = compiled + 4;
  void *here;
  __asm__ volatile("adr %0, 1f; nop; 1:" : "=r"(here));
  compiled[2] = (uint64_t)interpreter(add, here);
  compiled[3] = (uint64_t)libart + NTERP;
  add[2 + 18] = (uint64_t)__builtin_frame_address(0);
  jni[22] = (uint64_t)interpreter(total, code_cache + 12);
  total[2 + 11] = (uint64_t)in_apk("\xdd\x1a\xdd\x1a") + 4; // x22
  jni[19] = (uint64_t)in_apk("\x74\x70\x74\x70") + 4;
  jni[27] = (uint64_t)libart + NTERP;
  register void *x0 __asm__("x0") = generated, *x1 __asm__("x1") = script;
  __asm__ volatile("mov sp, %0; mov x28, sp; mov x29, #7; mov x30, %1; br %2" ::"r"(jni), "r"(libart + JNI_TRAMPOLINE), "r"(native), "r"(x0), "r"(x1) : "memory");
}

int main(int count, char **words) {
  libart = load(words[1]);
  apk = map(words[2], &apk_size);
  // The APK takes the place of a library, which no record tells the profiler of.
  mmap(apk, apk_size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, open(words[0], O_RDONLY), 0);
  mmap(apk, apk_size, PROT_READ, MAP_PRIVATE | MAP_FIXED, open(words[2], O_RDONLY), 0);
  mmap(code_cache, 65536, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, memfd_create("jit-cache", 0), 0);
  announce((void *)libart + DEX_DESCRIPTOR, in_apk("dex\n"), 0);
  if (fork()) return wait(0) < 0; // an app has all that from zygote

  char *library = mmap(0, 8192, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(words[2], O_RDONLY), in_apk("\177ELF") - apk);
  // stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0. With a fourth argument, it also sets x28, as Gecko's does.
  uint32_t script_code[] = {0xa9bf7bfd, 0x910003fd, count > 4 ? 0x910003fc : 0xd503201f, 0xd63f0000, 0xd503201f};
  char *generated = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  __builtin___clear_cache(memcpy(generated, script_code, sizeof script_code), generated + 4096);
  char name[64];
  snprintf(name, sizeof name, "/tmp/perf-%d.map", getpid());
  dprintf(creat(name, 0644), "%p 14 checkout.js\n", generated);
  first_method = compile("compiled.elf");
  construct(library + strtol(words[3], 0, 16), generated, 76 + count);
}
