// from_zip ARCHIVE OFFSET: maps the ELF file that is stored in ARCHIVE, as Android's loader does, and
// lets its function at OFFSET call back.
#define _GNU_SOURCE
#include "../workloads/spin.h"
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

NOINLINE void inner(void *unused) { burn(200); STAY; }

int main(int count, char **arguments) {
  int file = open(arguments[1], O_RDONLY);
  size_t size = lseek(file, 0, SEEK_END);
  char *archive = mmap(0, size, PROT_READ, MAP_PRIVATE, file, 0);
  size_t start = (char *)memmem(archive, size, "\177ELF", 4) - archive;
  char *code = mmap(0, size - start, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, start);
  ((void (*)(void (*)(void *), void *))(code + strtol(arguments[2], 0, 16)))(inner, 0);
  STAY;
}
