// family MODE [PROGRAM...]: processes and threads that come and go in awkward ways.
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
static char **program;
NOINLINE void parent_work(void) { burn(150); }
NOINLINE void child_work(void) { burn(150); }
NOINLINE void thread_work(void) { burn(150); }
NOINLINE static void *named(void *name) { prctl(PR_SET_NAME, name); thread_work(); STAY; return 0; }
NOINLINE void daemon_work(void) { burn(150); }
static void *lingers(void *name) { while (access("go", F_OK)) usleep(1000); name = named(name); STAY; return name; }
static void *runs_program(void *unused) { execv(*program, program); return unused; }
static pthread_t start(void *(*body)(void *), void *argument) {
  pthread_t thread;
  if (pthread_create(&thread, 0, body, argument)) exit(1);
  return thread;
}
int main(int argc, char **argv) {
  const char *mode = argv[1];
  program = argv + 2;
  if (!strcmp(mode, "fork")) { // the child renames itself, and starts named threads
    if (fork()) { parent_work(); wait(0); return 0; }
    prctl(PR_SET_NAME, "renamed child");
    child_work();
    pthread_join(start(named, "first"), 0);
    pthread_join(start(named, "second"), 0);
  } else if (!strcmp(mode, "exec")) {
    parent_work();
    runs_program(0);
  } else if (!strcmp(mode, "thread-exec")) {
    start(runs_program, 0);
    pause();
  } else if (!strcmp(mode, "vfork")) {
    if (!vfork()) { execv(*program, program); _exit(127); }
    wait(0);
  } else if (!strcmp(mode, "leader-exits")) {
    start(named, "survivor");
    pthread_exit(0);
  } else if (!strcmp(mode, "leader-gone")) { // the survivor waits for the file `go`
    start(lingers, "survivor");
    pthread_exit(0);
  } else if (!strcmp(mode, "threads")) { // two at once, once the file `go` exists
    pthread_t first = start(lingers, "first"), second = start(lingers, "second");
    pthread_join(first, 0);
    pthread_join(second, 0);
  } else if (!strcmp(mode, "daemon")) { // it works only after its parent has gone
    if (daemon(1, 1)) return 1;
    usleep(300000);
    daemon_work();
  } else if (!strcmp(mode, "reuse")) { // one child forks, and a second with the same pid runs PROGRAM
    pid_t pid = fork();
    if (!pid) { child_work(); return 0; }
    wait(0);
    struct clone_args same = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
    if (!syscall(SYS_clone3, &same, sizeof same)) runs_program(0);
    return wait(0) != pid;
  } else if (!strcmp(mode, "memfd")) { // PROGRAM runs from memory
    int copy = memfd_create("copy", MFD_CLOEXEC);
    sendfile(copy, open(*program, O_RDONLY), 0, 1 << 30);
    return fexecve(copy, program, environ);
  } else return 2;
  return 0;
}
