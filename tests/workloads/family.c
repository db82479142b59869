// family MODE [PROGRAM...]: processes and threads that come and go in awkward ways.
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
static char **program;
NOINLINE void parent_work(void) { burn(150); }
NOINLINE void child_work(void) { burn(150); }
NOINLINE void thread_work(void) { burn(150); }
static void *named(void *name) { prctl(PR_SET_NAME, name); thread_work(); STAY; return 0; }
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
  } else return 2;
  return 0;
}
