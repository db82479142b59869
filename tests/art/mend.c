// Mends three faults of Debian's build of ART, in the memory of the process that loads this library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void patch(char *code, const void *bytes, size_t size) {
  char *page = (char *)((uintptr_t)code & -getpagesize());
  mprotect(page, code + size - page, PROT_READ | PROT_WRITE | PROT_EXEC);
  memcpy(code, bytes, size);
  __builtin___clear_cache(code, code + size);
  mprotect(page, code + size - page, PROT_READ | PROT_EXEC);
}

// ART keeps a BitVector in alloca()'s bytes, and counts on -ftrivial-auto-var-init=zero to clear them.
// This takes the place of that constructor.
struct bit_vector { void *vtable; uint32_t *storage, words; void *allocator; bool is_expandable; };
static void **bit_vector_vtable;
static void construct_cleared(struct bit_vector *self, bool is_expandable, void *allocator, uint32_t words, uint32_t *storage) {
  *self = (struct bit_vector){bit_vector_vtable + 2, memset(storage, 0, 4 * words), words, allocator, is_expandable};
}

static void mend_bit_vectors(void) {
#ifdef __aarch64__
  struct { uint32_t ldr_x16, br_x16; void *to; } jump = {0x58000050, 0xd61f0200, construct_cleared};
#elif defined __arm__
  struct { uint32_t ldr_pc; void *to; } jump = {0xe51ff004, construct_cleared};
#else
  struct __attribute__((packed)) { char jmp[6]; void *to; } jump = {"\xff\x25", construct_cleared};
#endif
  bit_vector_vtable = dlsym(RTLD_DEFAULT, "_ZTVN3art9BitVectorE");
  patch(dlsym(RTLD_DEFAULT, "_ZN3art9BitVectorC1EbPNS_9AllocatorEjPj"), &jump, sizeof jump);
}

// In libstdc++, an empty std::array is one byte at address 0, which ArtMethod::Invoke then copies as
// a method's arguments. If `code` is such a call, the size of 1 becomes 0.
static void mend_call(char *code, char *invoke) {
#ifdef __aarch64__
  bool is_call = (uintptr_t)code % 4 == 0 && *(uint32_t *)code == (0x94000000 | ((invoke - code) / 4 & 0x3ffffff));
  char *size = is_call ? memmem(code - 40, 40, "\x23\0\x80\x52", 4) : NULL; // mov w3, #1
  if (size) patch(size, "\x03", 1);
#elif defined __arm__
  bool is_call = (uintptr_t)code % 4 == 0 && *(uint32_t *)code == (0xeb000000 | ((invoke - code - 8) / 4 & 0xffffff));
  char *size = is_call ? memmem(code - 40, 40, "\1\x30\xa0\xe3", 4) : NULL; // mov r3, #1
  if (size) patch(size, "\0", 1);
#else
  bool is_call = *code == '\xe8' && code + 5 + *(int32_t *)(code + 1) == invoke;
  char *size = is_call ? memmem(code - 16, 16, "\xb9\1\0\0\0", 5) : NULL; // mov ecx, 1
  if (size) patch(size + 1, "\0", 1);
#endif
}

static int mend_calls(struct dl_phdr_info *library, size_t size, void *invoke) {
  if (!strstr(library->dlpi_name, "/libart.so")) return 0;
  for (const ElfW(Phdr) *it = library->dlpi_phdr; it < library->dlpi_phdr + library->dlpi_phnum; it++) {
    if (it->p_type != PT_LOAD || !(it->p_flags & PF_X)) continue;
    char *start = (char *)library->dlpi_addr + it->p_vaddr;
    for (char *code = start + 40; code < start + it->p_filesz - 4; code++) mend_call(code, invoke);
  }
  return 1;
}

// On arm64, glibc refuses the 64 KB stacks that ART supplies for its pools of threads. They get glibc's own.
int pthread_attr_setstack(pthread_attr_t *attributes, void *stack, size_t size) { return 0; }

__attribute__((constructor)) static void mend(void) {
  mend_bit_vectors();
  dl_iterate_phdr(mend_calls, dlsym(RTLD_DEFAULT, "_ZN3art9ArtMethod6InvokeEPNS_6ThreadEPjjPNS_6JValueEPKc"));
}
