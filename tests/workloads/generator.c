// generator MODE: a small JIT for x86-64, which tells profilers what it does. `main` has the modes.
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
typedef void (*work)(void);
// Each calls its argument. The second keeps no frame pointer, and destroys its caller's.
static const char framed[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
static const char frameless[] = "\x55\x31\xed\xff\xd7\x90\x5d\xc3";
// A CIE, and an FDE for `frameless`.
static const unsigned char eh_frame[] = {
  20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
  20, 0, 0, 0, 28, 0, 0, 0, 0xd8, 0xff, 0xff, 0xff, 8, 0, 0, 0, 0, 0x41, 0x0e, 16, 0x86, 2, 0, 0, 0, 0, 0, 0};
static char *code;
static FILE *file;
static uint64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000ull + t.tv_nsec;
}
#define WORK(name) NOINLINE void name(void) { burn(100); __asm__ volatile("#" #name); }
WORK(first) WORK(second) WORK(third) WORK(fourth)
NOINLINE void run(int offset, const char *bytes, work inner) {
  memcpy(code + offset, bytes, 8);
  ((void (*)(work))(code + offset))(inner); STAY;
}
static void create(const char *pattern, int is_announced) {
  char name[64];
  snprintf(name, sizeof name, pattern, getpid());
  file = fopen(name, "w+");
  setbuf(file, 0);
  if (is_announced) mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
}
static void record(uint32_t kind, const uint64_t *words, int count, const void *rest, int size) {
  uint64_t header[] = {kind | (16ull + 8 * count + size) << 32, now()};
  fwrite(header, 8, 2, file); fwrite(words, 8, count, file); fwrite(rest, 1, size, file);
}
static void load(int offset, const char *name) {
  char rest[64] = {0};
  uint64_t at = (uint64_t)code + offset;
  record(0, (uint64_t[]){0, at, at, 8, 0}, 5, strcpy(rest, name), strlen(name) + 9);
}
static void start_dump(void) {
  create("jit-%d.dump", 1);
  fwrite((uint32_t[]){0x4a695444, 1, 40, 62, 0, getpid(), 0, 0, 0, 0}, 4, 10, file);
}
static void add_line(int offset, int size, const char *name) {
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "a");
  fprintf(map, "%lx %x %s\n", (long)code + offset, size, name);
  fclose(map);
}
static int uses_dump;
static void announce(int offset, const char *name) {
  if (uses_dump) load(offset, name); else add_line(offset, 8, name);
}
static volatile sig_atomic_t is_terminated;
static void on_terminate(int signal) { is_terminated = 1; }
// A map has no times, so a profiler must have read one line before the next replaces it.
static void let_map_be_read(void) { if (!uses_dump) usleep(1000000); }
int main(int argc, char **argv) {
  int is_in_file = !strcmp(argv[1], "file"), fd = is_in_file ? open("code.bin", O_RDONLY) : -1;
  code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | (is_in_file ? 0 : MAP_ANONYMOUS), fd, 0);
  printf("%d\n", getpid());
  fflush(stdout);
  if ((uses_dump = argc > 2 && !strcmp(argv[2], "dump"))) start_dump();
  if (!strcmp(argv[1], "overlap")) {
    add_line(0, 48, "outer"); add_line(16, 8, "inner");
    run(0, framed, first); run(16, framed, second); run(32, framed, third);
  } else if (!strcmp(argv[1], "dead-dump")) {
    start_dump();
    load(0, "dumped"); load(32, "freed");
    fwrite((uint32_t[]){0, 65622, 0, 0, 0}, 4, 5, file);
    add_line(0, 8, "also mapped"); add_line(16, 8, "mapped");
    add_line(32, 8, "freed"); add_line(32, 8, "successor");
    run(0, framed, first); run(16, framed, second); run(32, framed, third);
  } else if (!strcmp(argv[1], "fork")) {
    announce(0, "inherited"); announce(16, "replaced in the child");
    if (!fork()) {
      printf("%d\n", getpid());
      add_line(16, 8, "the child's");
      let_map_be_read();
      run(0, framed, first); run(16, framed, second);
      return 0;
    }
    let_map_be_read();
    announce(0, "the parent's");
    run(0, framed, third); run(16, framed, fourth);
    wait(0);
  } else if (!strcmp(argv[1], "worker")) {
    announce(0, "inherited");
    if (fork()) return wait(0), 0;
    fprintf(file = fopen("starting", "w"), "%d", getpid());
    fclose(file); rename("starting", "worker");
    for (;;) run(0, framed, first);
  } else if (is_in_file) {
    announce(0, "precompiled");
    run(0, framed, first); run(16, framed, second);
  } else if (!strcmp(argv[1], "at-exit")) {
    signal(SIGTERM, on_terminate);
    while (!is_terminated) run(0, framed, first);
    usleep(300000);
    add_line(0, 8, "written at exit");
  } else if (!strcmp(argv[1], "silent")) {
    fprintf(fopen("names", "w"), "%lx 8 written afterwards\n", (long)code);
    run(0, framed, first);
  } else if (!strcmp(argv[1], "map")) {
    create("/tmp/perf-%d.map", 0);
    fprintf(file, "\xef\xbb\xbf%p 0x8 with a prefix; and spaces\r\n\nno numbers here\n", code);
    run(0, framed, first); run(16, framed, second); run(32, framed, third);
    usleep(600000);
    fprintf(file, "%lx\t8\twritten late\n%lx 8 half a li", (long)code + 16, (long)code + 32);
  } else if (!strcmp(argv[1], "dump")) {
    start_dump();
    load(0, "original"); run(0, framed, first);
    record(1, (uint64_t[]){0, (uint64_t)code + 16, (uint64_t)code, (uint64_t)code + 16, 8, 0}, 6, "", 0);
    load(0, "successor"); run(16, framed, second); run(0, framed, third);
    record(4, (uint64_t[]){sizeof eh_frame, 0, 0}, 3, eh_frame, sizeof eh_frame);
    load(32, "frameless"); run(32, frameless, fourth);
    fwrite((uint32_t[]){0, 500, 0, 0, 0}, 4, 5, file); // half a record
  } else {
    create("marker-%d.txt", 1);
    uint64_t start = now(); first();
    uint64_t middle = now(); second();
    fprintf(file, "%lu %lu first part\n%lu %lu <b>both</b>\r\nnonsense\n", start, middle, start - 5000, now());
  }
}
