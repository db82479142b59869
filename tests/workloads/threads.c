// threads IDLE [LATE]: many threads, for attaching to. It creates the file `ready` once IDLE of them
// sleep. From SIGUSR1 on, its first and last threads start LATE more between them, over 0.2 s.
// At SIGUSR2, each of those takes the name `late-N` and works for 10 ms, and the program ends.
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>
static sem_t may_start, may_work, has_worked;
static long late;
static void start(void *(*body)(void *), long argument) {
  pthread_t thread; pthread_attr_t small;
  pthread_attr_init(&small); pthread_attr_setstacksize(&small, 1 << 17);
  if (pthread_create(&thread, &small, body, (void *)argument)) exit(1);
}
NOINLINE void late_work(void) { burn(10); }
static void *idle(void *unused) { pause(); return unused; }
static void *worker(void *number) {
  char name[16]; sprintf(name, "late-%ld", (long)number);
  sem_wait(&may_work); prctl(PR_SET_NAME, name); late_work(); sem_post(&has_worked);
  return 0;
}
static void *starter(void *first) {
  sem_wait(&may_start);
  for (long n = (long)first; n < late; n += 2) { start(worker, n); usleep(400000 / late); }
  return 0;
}
static void await(int number) { sigset_t set; sigemptyset(&set); sigaddset(&set, number); sigwait(&set, &number); }
int main(int argc, char **argv) {
  sigset_t set; sigemptyset(&set); sigaddset(&set, SIGUSR1); sigaddset(&set, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &set, 0);
  late = argc > 2 ? atol(argv[2]) : 0;
  start(starter, 0);
  for (int n = atoi(argv[1]); n--;) start(idle, 0);
  start(starter, 1);
  close(creat("ready", 0666));
  await(SIGUSR1); sem_post(&may_start); sem_post(&may_start);
  await(SIGUSR2);
  for (long n = late; n--;) sem_post(&may_work);
  for (long n = late; n--;) sem_wait(&has_worked);
}
