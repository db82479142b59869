// Starts apps as zygote does, on "start PACKAGE UID [ABI]" in its input: it forks, works a little as root,
// changes its user, and renames itself. Each app gets a later process, an isolated one, and a stranger.
// Each child prints its name, its pid, and when it was forked and when it got its user, in seconds.
// "stop PACKAGE" ends them, and "stop" ends those of all apps.
#define _GNU_SOURCE
#include "../workloads/spin.h"
#include "phone.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
enum { PROCESSES = 4, PAUSE_MS = 400, APPS = 8 };
static struct app { char package[100], abi[20]; int uid, started, pids[PROCESSES]; } apps[APPS];
static char *arguments;
static size_t room;
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}
static void rename_to(const char *name) {
  size_t length = strlen(name);
  prctl(PR_SET_NAME, name + (length > 15 ? length - 15 : 0));
  strncpy(arguments, name, room);
}
NOINLINE void specialize(void) { burn(20); }
NOINLINE void on_create(void) { burn(250); __asm__ volatile("#create"); }
NOINLINE void app_work(double ms) { burn(ms); __asm__ volatile("#app"); }
// As Gecko does on Android, where the file may be mapped only as data.
static void mark(double start) {
  char path[300];
  snprintf(path, sizeof path, "marker-%d.txt", getpid());
  int file = open(path, O_RDWR | O_CREAT, 0644);
  mmap(0, 4096, PROT_READ, MAP_PRIVATE, file, 0);
  dprintf(file, "%.0f %.0f %s drew a frame\n", start * 1e9, now() * 1e9, arguments);
}
NOINLINE void count_down(long n) { while (n--) __asm__ volatile(""); }
// Copies count_down, and calls the copy `generated` in a jitdump. The record's index is a line feed.
static void *generate(void) {
  char path[30], *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  __builtin___clear_cache(code, mempcpy(code, count_down, 64));
  snprintf(path, sizeof path, "jit-%d.dump", getpid());
  FILE *file = fopen(path, "w+");
  fwrite((uint32_t[]){0x4a695444, 1, 40, 183, 0, getpid(), 0, 0, 0, 0}, 4, 10, file);
  fwrite((uint64_t[]){(56ull + sizeof "generated" + 64) << 32, now() * 1e9, 0, (long)code, (long)code, 64, '\n'}, 8, 7, file);
  fwrite("generated", 1, sizeof "generated", file), fwrite(code, 1, 64, file), fflush(file);
  mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
  return code;
}
// The life of a process that has its name.
NOINLINE void start(int is_main) {
  void (*generated)(long) = holds("jit") ? generate() : 0;
  on_create();
  for (int round = 0; is_main || round < 12; round++) {
    double begun = now();
    app_work(30);
    if (generated) generated(10000000);
    usleep(70000);
    if (round % 10 == 0) mark(begun);
  }
  _exit(0);
}
// Forks the app's next process. In the child, it gives 0.
static int fork_next(struct app *app) {
  int index = app->started++, uid = (int[]){app->uid, app->uid, app->uid / UIDS_PER_USER * UIDS_PER_USER + 99000, 10999}[index];
  const char *package = index == 3 ? "org.example.stranger" : app->package;
  double forked = now();
  int pid = app->pids[index] = fork();
  setpgid(pid, pid); // a wrapped app is the child of a shell
  if (pid) return 1;
  specialize();
  char name[200], text[1400];
  snprintf(name, sizeof name, "%s%s", package, (char *[]){"", ":child", ":isolated", ""}[index]);
  snprintf(text, sizeof text, "/data/app/%s/base.apk", package);
  open(text, O_RDONLY); // simpleperf knows an app by it
  if (setresgid(uid, uid, uid) || setresuid(uid, uid, uid)) _exit(1);
  prctl(PR_SET_DUMPABLE, 1);
  double specialized = now();
  rename_to(name);
  dprintf(1, "%s %d %f %f\n", name, getpid(), forked, specialized);
  if (is(app->abi, "armeabi-v7a") && index < 2) execl("/system/bin/app32", name, (char *)0);
  // applyInvokeWithSystemProperty in Zygote.java, and execApplication in WrapperInit.java.
  snprintf(text, sizeof text, "wrap.%s", name);
  const char *wrapper = property(text);
  if (!*wrapper || holds("ignores-wrap")) return 0;
  snprintf(text, sizeof text, "%s /system/bin/zygote64 --nice-name %s", wrapper, name);
  _exit(execl("/system/bin/sh", "sh", "-c", text, (char *)0));
}
// Gives the app that is to start, if any. One that runs already is left alone.
static struct app *obey(const char *line) {
  struct app asked = {0}, *app;
  char verb[10] = "";
  sscanf(line, "%9s %99s %d %19s", verb, asked.package, &asked.uid, asked.abi);
  for (app = apps; app < apps + APPS; app++) {
    if (!app->started || (*asked.package && !is(app->package, asked.package))) continue;
    if (is(verb, "start") && !kill(app->pids[0], 0)) return 0;
    while (app->started) kill(-app->pids[--app->started], SIGKILL);
  }
  for (app = apps; app->started;) app++;
  *app = asked;
  return is(verb, "start") ? app : 0;
}
int main(int count, char **words) {
  arguments = words[0];
  room = words[count - 1] + strlen(words[count - 1]) - arguments;
  if (is(words[1], "--nice-name")) {
    rename_to(strdup(words[2]));
    start(1);
  }
  signal(SIGCHLD, SIG_IGN);
  setvbuf(stdin, 0, _IONBF, 0);
  for (char line[300];;) {
    struct app *app = apps;
    while (app < apps + APPS && (!app->started || app->started == PROCESSES)) app++;
    if (poll(&(struct pollfd){0, POLLIN, 0}, 1, app < apps + APPS ? PAUSE_MS : -1)) {
      if (!fgets(line, sizeof line, stdin)) return 0;
      app = obey(line);
    }
    if (app && !fork_next(app)) start(app->started == 1);
  }
}
