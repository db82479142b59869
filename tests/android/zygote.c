// Starts apps as zygote does, on "start PACKAGE UID" in its input: it forks, works a little as root,
// changes its user, and renames itself. Each app gets a later process, an isolated one, and a stranger.
// Each child prints its name, its pid, and when it was forked and when it got its user, in seconds.
#define _GNU_SOURCE
#include "../workloads/spin.h"
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
static char *arguments;
static size_t room;
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}
NOINLINE void specialize(void) { burn(20); }
NOINLINE void app_work(double ms) { burn(ms); __asm__ volatile("#app"); }
// As Gecko does on Android, where the file may be mapped only as data.
static void mark(const char *package, double start) {
  char path[300];
  snprintf(path, sizeof path, "marker-%d.txt", getpid());
  int file = open(path, O_RDWR | O_CREAT, 0644);
  mmap(0, 4096, PROT_READ, MAP_PRIVATE, file, 0);
  dprintf(file, "%.0f %.0f %s drew a frame\n", start * 1e9, now() * 1e9, package);
}
NOINLINE int start(const char *package, const char *suffix, int uid, int is_main) {
  double forked = now();
  int pid = fork();
  if (pid) return pid;
  specialize();
  char name[200], apk[300];
  size_t length = snprintf(name, sizeof name, "%s%s", package, suffix);
  snprintf(apk, sizeof apk, "/data/app/%s/base.apk", package);
  open(apk, O_RDONLY); // simpleperf knows an app by it
  if (setresgid(uid, uid, uid) || setresuid(uid, uid, uid)) _exit(1);
  prctl(PR_SET_DUMPABLE, 1);
  double specialized = now();
  prctl(PR_SET_NAME, name + (length > 15 ? length - 15 : 0));
  strncpy(arguments, name, room);
  dprintf(1, "%s %d %f %f\n", name, getpid(), forked, specialized);
  app_work(250);
  for (int round = 0; is_main || round < 12; round++) {
    double begun = now();
    app_work(30);
    usleep(70000);
    if (round % 10 == 0) mark(package, begun);
  }
  _exit(0);
}
int main(int count, char **words) {
  arguments = words[0];
  room = words[count - 1] + strlen(words[count - 1]) - arguments;
  signal(SIGCHLD, SIG_IGN);
  char line[300], package[200];
  for (int uid, running = 0; fgets(line, sizeof line, stdin);) {
    if (running) kill(running, SIGKILL);
    running = 0;
    if (sscanf(line, "start %199s %d", package, &uid) != 2) continue;
    running = start(package, "", uid, 1);
    usleep(400000); start(package, ":child", uid, 0);
    usleep(400000); start(package, ":isolated", 99000, 0);
    usleep(400000); start("org.example.stranger", "", 10999, 0);
  }
}
