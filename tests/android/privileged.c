// Stands in for su, run-as and simpleperf_app_runner, by the name that it is called, and refuses what
// those and their SELinux domains refuse. `privileged shell COMMAND` runs adbd as a phone's user build
// does, and `privileged root COMMAND` is for the tests themselves.
#define _GNU_SOURCE
#include "phone.h"
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
enum { SHELL = 2000, DESCRIPTORS = 64 };
static int is_among(const char *word, const char *list) {
  char spaced[300];
  snprintf(spaced, sizeof spaced, " %s ", word);
  return strstr(list, spaced) != 0;
}
static void run(int uid, char **command) {
  if (setgroups(0, 0) || setresgid(uid, uid, uid) || setresuid(uid, uid, uid)) error(1, 0, "cannot change user");
  execvp(command[0], command);
  error(1, errno, "exec failed for %s", command[0]);
}
// Goes into the app's directory, and gives its uid.
static int enter(struct package *app, int user) {
  char path[300];
  snprintf(path, sizeof path, "/data/user/%d/%s", user, app->name);
  if (chdir(path)) error(1, errno, "couldn't chdir to package's data directory");
  return user * UIDS_PER_USER + app->uid;
}
static int take_user(char ***words) {
  if (!is((*words)[0], "--user") || !(*words)[1]) return 0;
  *words += 2;
  return atoi((*words)[-1]);
}

// At an exec into another domain, the kernel puts /dev/null in place of each descriptor that the domain
// may not use (flush_unauthorized_files in security/selinux/hooks.c). Neither of ours may append.
struct rights { int socket, write_pipe, read_file; };
static void flush_descriptors(struct rights may) {
  struct stat file;
  for (int fd = 0; fd < DESCRIPTORS; fd++) {
    if (fstat(fd, &file)) continue;
    int flags = fcntl(fd, F_GETFL), mode = flags & O_ACCMODE;
    int is_forbidden = (S_ISSOCK(file.st_mode) && !may.socket) ||
      (S_ISFIFO(file.st_mode) && mode != O_RDONLY && !may.write_pipe) ||
      (S_ISREG(file.st_mode) && (flags & O_APPEND || (mode != O_WRONLY && !may.read_file)));
    if (is_forbidden) dup2(open("/dev/null", O_RDWR | O_CLOEXEC), fd);
  }
}

// A child answers for SELinux: it refuses each of our perf events that does not exclude the kernel.
static void forbid_kernel_sampling(void) {
  struct sock_filter filter[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  int calls = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){4, filter});
  int parent = syscall(SYS_pidfd_open, getpid(), 0);
  if (calls < 0 || parent < 0) error(1, errno, "cannot watch perf_event_open");
  if (fork()) return;
  for (int fd = 0; fd < DESCRIPTORS; fd++) if (fd != calls && fd != parent) close(fd);
  for (struct pollfd both[] = {{calls, POLLIN, 0}, {parent, POLLIN, 0}}; poll(both, 2, -1) > 0 && !both[1].revents;) {
    struct seccomp_notif call = {0};
    struct perf_event_attr attr = {0};
    if (ioctl(calls, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
    struct iovec here = {&attr, PERF_ATTR_SIZE_VER0}, there = {(void *)call.data.args[0], PERF_ATTR_SIZE_VER0};
    process_vm_readv(call.pid, &here, 1, &there, 1, 0);
    struct seccomp_notif_resp answer = {.id = call.id};
    if (attr.exclude_kernel) answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE; else answer.error = -EACCES;
    ioctl(calls, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
  _exit(0);
}

// AOSP's has no -c, and Magisk's may deny.
static void su(char **words) {
  if (holds("denying-su")) error(13, 0, "Permission denied");
  if (holds("magisk-su") && is(words[0], "-c") && words[1] && !words[2]) run(0, (char *[]){"sh", "-c", words[1], 0});
  if (holds("aosp-su") && is(words[0], "0")) run(0, words + 1);
  error(1, 0, "invalid uid/gid '%s'", words[0]);
}

// run-as/run-as.cpp in system/core, and sepolicy's runas.te (10 to 15).
static void run_as(const char *name, char **words) {
  flush_descriptors((struct rights){.socket = 1, .write_pipe = 1, .read_file = 1});
  struct package app;
  int user = take_user(&words);
  if (!find_package(&app, name, 0)) error(1, 0, "unknown package: %s", name);
  if (!app.debuggable) error(1, 0, "package not debuggable: %s", name);
  // An app may not execute the shell's files.
  if (!strncmp(words[0], "/data/local/tmp/", 16)) error(1, EACCES, "exec failed for %s", words[0]);
  // runas_app.te has `perf_event kernel` from 11 to 15.
  if (release() >= 16 && !holds("no-hooks")) forbid_kernel_sampling();
  run(enter(&app, user), words);
}

// The options of `record`, by the release that first allows them: the lists in simpleperf_app_runner.cpp
// (10 and 11), and then those in cmd_record_impl.h, RecordFilter.h and command.h (12, 13 and 15).
static const struct { int release; const char *plain, *valued; } OPTIONS[] = {
  {10, " -b -g --exit-with-parent --in-app --no-callchain-joiner --no-dump-kernel-symbols --no-dump-symbols"
       " --no-inherit --post-unwind=no --post-unwind=yes --trace-offcpu ",
       " -c -e -f -j -m -p -t --call-graph --callchain-joiner-min-matching-nodes --clockid --cpu --cpu-percent"
       " --duration --group --log --size-limit --out-fd --start_profiling_fd --stop-signal-fd --symfs --tracepoint-events "},
  {11, " --exclude-perf --log-to-android-buffer --no-cut-samples ", " --aux-buffer-size "},
  {12, " -h --help --version --keep-failed-unwinding-result --post-unwind --stdio-controls-profiling ",
       " --add-meta-info --addr-filter --tp-filter --exclude-pid --exclude-tid --exclude-process-name --exclude-thread-name"
       " --include-pid --include-tid --include-process-name --include-thread-name "},
  {13, "", " --add-counter "},
  {15, "", " --binary --delay --user-buffer-size "},
};
static void check_options(char **words) {
  for (; *words; words++) {
    const char *option = *words;
    int is_plain = 0, has_value = 0;
    for (size_t at = 0; at < sizeof OPTIONS / sizeof *OPTIONS && OPTIONS[at].release <= release(); at++) {
      is_plain |= is_among(option, OPTIONS[at].plain);
      has_value |= is_among(option, OPTIONS[at].valued);
    }
    if (is_plain) continue;
    if (!has_value) error(1, 0, "arg isn't allowed: %s", option);
    const char *value = *++words;
    if (!value) error(1, 0, "invalid arg: %s", option);
    if (is_among(option, " --out-fd --start_profiling_fd --stop-signal-fd ") && (atoi(value) < 3 || fcntl(atoi(value), F_GETFD) == -1))
      error(1, 0, "invalid fd for arg: %s", option);
    if (is_among(option, " --symfs --tracepoint-events ") && strncmp(realpath(value, 0) ?: "", "/data/local/tmp/", 16))
      error(1, 0, "invalid path for arg: %s", option);
  }
}

// simpleperf does this itself, but the NDK's cannot see our properties: AndroidSecurityCheck in main.cpp
// (11 and later), and CheckPerfEventLimit in environment.cpp (10).
static void check_perf_harden(void) {
  if (is(property("security.perf_harden"), "0")) return;
  fputs(release() >= 11 ? "failed to set system property security.perf_harden to 0.\n"
                        : "/proc/sys/kernel/perf_event_paranoid is 3, disallowing perf events for unpriv users.\n", stderr);
  fputs("Try using `adb shell setprop security.perf_harden 0` to allow profiling.\n", stderr);
  exit(1);
}

// simpleperf_app_runner.cpp in system/extras, and sepolicy's simpleperf_app_runner.te (10 to 15).
static void app_runner(char *name, char **words) {
  int is_new = release() >= 12;
  flush_descriptors((struct rights){.socket = release() >= 16, .write_pipe = is_new});
  struct package app;
  int user = is_new ? take_user(&words) : 0, shows_type = is_new && is(words[0], "--show-app-type");
  if (!words[0]) error(1, 0, "no simpleperf command name");
  if (!shows_type && !is(words[0], "record")) error(1, 0, "cmd isn't allowed: %s", words[0]);
  if (!shows_type) check_options(words + 1);
  if (!find_package(&app, name, 0)) error(1, 0, "failed to find package %s", name);
  if (shows_type) exit(puts(app.debuggable ? "debuggable" : app.profileable ? "profileable" : "non_profileable") < 0);
  if (!app.profileable)
    error(1, 0, is_new ? "package is neither debuggable nor profileable from shell: %s" : "package isn't profileable from shell: %s", name);
  check_perf_harden();
  char *command[100] = {"/system/bin/simpleperf", "record", "--app", name};
  for (int at = 1; words[at] && at < 90; at++) command[3 + at] = words[at];
  run(enter(&app, user), command);
}

int main(int count, char **words) {
  const char *name = program_invocation_name = basename(words[0]);
  if (count < 3 || (getuid() != 0 && getuid() != SHELL)) error(1, 0, "not allowed");
  if (is(name, "privileged")) run(is(words[1], "root") ? 0 : SHELL, words + 2);
  if (is(name, "su")) su(words + 1);
  if (is(name, "run-as")) run_as(words[1], words + 2);
  app_runner(words[1], words + 2);
}
