// Stands in for a session of traced_perf and traced_probes: it reads a configuration as text, and writes a
// trace until SIGTERM. The processes, their names and their CPU times are real. It cannot unwind, so each
// sample gets the stack that zygote's apps have at that age. The source is perf_producer.cc (v25).
#define _GNU_SOURCE
#include "phone.h"
#include <fnmatch.h>
#include <signal.h>
#include <stdint.h>
#include <sys/stat.h>
#include <time.h>
enum { STARTUP_MS = 1500, TICK_MS = 20, ON_CREATE_MS = 270, PIDS = 32768 };
enum { BOOTTIME = 6, MONOTONIC = 3, MONOTONIC_RAW = 5 }; // Perfetto's numbers for the clocks

// A protobuf message. Each length takes four bytes, as in protozero.
static unsigned char packet[2000], *end = packet, *lengths[8];
static int depth;
static void varint(uint64_t value) {
  for (; value > 127; value >>= 7) *end++ = value | 128;
  *end++ = value;
}
static void number(int field, uint64_t value) { varint(field << 3), varint(value); }
static void begin(int field) { varint(field << 3 | 2), lengths[depth++] = end, end += 4; }
static void finish(void) {
  unsigned char *at = lengths[--depth];
  for (long length = end - at - 4, index = 0; index < 4; index++) at[index] = (length >> 7 * index & 127) | (index < 3) << 7;
  if (!depth) fwrite(packet, 1, end - packet, stdout), end = packet;
}
#define MESSAGE(field) for (int once = (begin(field), 1); once; once = 0, finish())
static void text(int field, const char *value) { MESSAGE(field) end = mempcpy(end, value, strlen(value)); }

static uint64_t now(int clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * 1000000000ull + t.tv_nsec;
}
static void write_clocks(void) {
  int clocks[][2] = {{BOOTTIME, CLOCK_BOOTTIME}, {MONOTONIC, CLOCK_MONOTONIC}, {MONOTONIC_RAW, CLOCK_MONOTONIC_RAW}};
  MESSAGE(1) {
    number(10, 1);
    MESSAGE(6) for (int at = 0; at < 3; at++) MESSAGE(1) number(1, clocks[at][0]), number(2, now(clocks[at][1]));
  }
}
// The defaults of the samples' sequence, and two callstacks: 1 ends in on_create, and 2 in app_work.
static void write_preamble(int frequency) {
  const char *names[] = {"", "on_create", "app_work", "start", "main"};
  MESSAGE(1) {
    number(8, now(CLOCK_BOOTTIME)), number(58, BOOTTIME), number(10, 3), number(13, 1);
    MESSAGE(59) { number(58, MONOTONIC_RAW); MESSAGE(12) MESSAGE(1) number(2, frequency), number(4, 1); }
    MESSAGE(12) {
      MESSAGE(16) number(1, 1), text(2, "");
      MESSAGE(17) number(1, 1), text(2, "libapp.so");
      MESSAGE(19) number(1, 1), number(2, 1), number(4, 0x400000), number(5, 0x500000), number(7, 1);
      for (int iid = 1; iid <= 4; iid++) {
        MESSAGE(5) number(1, iid), text(2, names[iid]);
        MESSAGE(6) number(1, iid), number(2, iid), number(3, 1), number(4, 0x100 * iid);
      }
      for (int iid = 1; iid <= 2; iid++) MESSAGE(7) number(1, iid), number(2, 4), number(2, 3), number(2, iid);
    }
  }
}
// Without a callstack, it is one that was skipped for want of the process's descriptors.
static void write_sample(int pid, int callstack) {
  MESSAGE(1) {
    number(8, now(CLOCK_MONOTONIC_RAW)), number(10, 3), number(13, 2);
    MESSAGE(66) number(1, 0), number(2, pid), number(3, pid), number(5, 2), callstack ? number(4, callstack) : number(18, 1);
  }
}
static void write_process(int pid, int parent, int uid, const char *name) {
  MESSAGE(1) {
    number(8, now(CLOCK_BOOTTIME)), number(10, 2);
    MESSAGE(2) MESSAGE(1) number(1, pid), number(2, parent), text(3, name), number(5, uid);
  }
}

static char config[10000];
static long setting(const char *key, long otherwise) {
  char *at = strstr(config, key);
  return at ? atol(at + strlen(key)) : otherwise;
}
// ShouldRejectDueToFilter: a scope without targets allows every process.
static int is_in_scope(const char *name) {
  char pattern[200];
  for (char *at = config; (at = strstr(at, "target_cmdline:")); at++)
    if (name && sscanf(at, "target_cmdline: \"%199[^\"]", pattern) == 1 && !fnmatch(pattern, name, 0)) return 1;
  return !strstr(config, "target_cmdline:") && !strstr(config, "target_pid:");
}
static struct process { char is_known, is_rejected, name[100]; uint64_t sampled_ns; } processes[PIDS];
static void observe(int pid, int zygote, int is_first_look, int is_sampling, uint64_t period) {
  char directory[30], name[100];
  struct stat owner;
  snprintf(directory, sizeof directory, "/proc/%d", pid);
  snprintf(name, sizeof name, "%.99s", first_line(directory, "cmdline"));
  uint64_t cpu_ns = atoll(first_line(directory, "schedstat"));
  if (!*name || stat(directory, &owner)) return;
  struct process *it = &processes[pid % PIDS];
  if (!is(it->name, name) && strstr(config, "linux.process_stats")) write_process(pid, zygote, owner.st_uid, strcpy(it->name, name));
  if (!is_sampling) return;
  if (!it->is_known) {
    // A process is judged once. A new one is then still in zygote's domain, whose names SELinux hides.
    it->is_known = 1, it->is_rejected = !is_in_scope(is_first_look ? name : 0);
    if (is_first_look) it->sampled_ns = cpu_ns;
  }
  if (it->is_rejected || !owner.st_uid) return;
  struct package app;
  int answers = find_package(&app, 0, owner.st_uid % UIDS_PER_USER) && app.profileable && (!holds("deaf-app") || strchr(name, ':'));
  for (; it->sampled_ns + period < cpu_ns; it->sampled_ns += period)
    write_sample(pid, !answers ? 0 : it->sampled_ns < ON_CREATE_MS * 1000000ull ? 1 : 2);
}
static void set_daemon(const char *state) {
  FILE *file = fopen("/dev/properties/init.svc.traced_perf", "w");
  fprintf(file, "%s\n", state), fclose(file);
}
static volatile sig_atomic_t is_stopped;
static void stop(int signal) { is_stopped = signal; }
int main(void) {
  signal(SIGTERM, stop), signal(SIGINT, stop);
  if (!fread(config, 1, sizeof config - 1, stdin)) return 1;
  int zygote = atoi(first_line("/dev", "zygote.pid")), frequency = setting("frequency:", 1000), looks = 0;
  char task[60], children[1000];
  snprintf(task, sizeof task, "/proc/%d/task/%d", zygote, zygote);
  write_clocks();
  for (uint64_t start = now(CLOCK_MONOTONIC), ms; !is_stopped; usleep(1000 * TICK_MS)) {
    if ((ms = (now(CLOCK_MONOTONIC) - start) / 1000000) > (uint64_t)setting("duration_ms:", 1000000)) break;
    // init starts the daemon when a session asks for it, and never without the hooks (traced_perf.rc, 13).
    int is_sampling = ms >= STARTUP_MS && !holds("no-hooks");
    strcpy(children, first_line(task, "children"));
    if (is_sampling && !looks++) write_preamble(frequency);
    for (char *pid = strtok(children, " "); pid; pid = strtok(0, " ")) observe(atoi(pid), zygote, looks == 1, is_sampling, 1000000000 / frequency);
    if (looks == 1) set_daemon("running");
  }
  write_clocks();
  if (looks) set_daemon("stopped");
}
