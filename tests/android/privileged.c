// Stands in for su, run-as and simpleperf_app_runner, by the name that it is called, and refuses what
// those refuse. `privileged shell COMMAND` runs adbd as a phone's user build does.
#define _GNU_SOURCE
#include <error.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
enum { SHELL = 2000 };
static int is(const char *word, const char *expected) { return word && !strcmp(word, expected); }
static int is_among(const char *word, const char *list) {
  char spaced[300];
  snprintf(spaced, sizeof spaced, " %s ", word);
  return strstr(list, spaced) != 0;
}
static void run(int uid, char **command) {
  if (setgroups(0, 0) || setresgid(uid, uid, uid) || setresuid(uid, uid, uid)) error(1, 0, "cannot change user");
  execvp(command[0], command);
  error(1, 0, "failed to exec %s", command[0]);
}
static struct package { char name[200]; int uid, debuggable, profileable; } app;
static void enter(const char *name) {
  FILE *list = fopen("/data/system/packages.list", "re");
  do {
    if (fscanf(list, "%199s %d %d %d", app.name, &app.uid, &app.debuggable, &app.profileable) != 4) error(1, 0, "unknown package: %s", name);
  } while (!is(name, app.name));
  if (chdir("/data/data") || chdir(name)) error(1, 0, "no data directory");
}
// /data/system/su says whose it is: AOSP's has no -c, and Magisk's may deny.
static void su(char **words) {
  char kind[20] = "";
  if (fscanf(fopen("/data/system/su", "re"), "%19s", kind) != 1 || is(kind, "denying")) error(13, 0, "Permission denied");
  if (is(kind, "magisk") && is(words[0], "-c") && words[1] && !words[2]) run(0, (char *[]){"sh", "-c", words[1], 0});
  if (is(kind, "aosp") && is(words[0], "0")) run(0, words + 1);
  error(1, 0, "invalid uid/gid '%s'", words[0]);
}
static void app_runner(char **words) {
  if (is(words[0], "--show-app-type")) exit(puts(app.debuggable ? "debuggable" : app.profileable ? "profileable" : "non_profileable") < 0);
  if (!is(words[0], "record")) error(1, 0, "cmd isn't allowed: %s", words[0]);
  char *command[100] = {"/system/bin/simpleperf", "record", "--app", app.name};
  for (int at = 1; words[at] && at < 90; at++) {
    char *word = command[3 + at] = words[at];
    if (is_among(word, " -g -h --in-app --trace-offcpu --no-inherit --no-callchain-joiner ")) continue;
    at++;
    char *value = command[3 + at] = words[at];
    int is_allowed = value && (is_among(word, " -c -e -f -m -p -t --call-graph --clockid --cpu --duration --log --size-limit ") ||
      (is_among(word, " --out-fd --stop-signal-fd ") && atoi(value) >= 3 && fcntl(atoi(value), F_GETFD) != -1) ||
      (is_among(word, " --symfs --tracepoint-events ") && !strncmp(value, "/data/local/tmp/", 16) && !access(value, F_OK)));
    if (!is_allowed) error(1, 0, "arg isn't allowed: %s", word);
  }
  if (!app.profileable) error(1, 0, "package is neither debuggable nor profileable from shell: %s", app.name);
  run(app.uid, command);
}
int main(int count, char **words) {
  const char *name = basename(words[0]);
  if (count < 3 || (getuid() != 0 && getuid() != SHELL)) error(1, 0, "not allowed");
  if (is(name, "privileged")) run(SHELL, words + 2);
  if (is(name, "su")) su(words + 1);
  enter(words[1]);
  if (!is(name, "run-as")) app_runner(words + 2);
  if (!app.debuggable) error(1, 0, "package not debuggable: %s", app.name);
  // SELinux would refuse it.
  if (!strncmp(words[2], "/data/local/tmp/", 16)) error(1, 0, "exec failed for %s: Permission denied", words[2]);
  run(app.uid, words + 2);
}
