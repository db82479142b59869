// peak COMMAND...: runs it, and prints the most memory that it had resident, in KB.
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
  pid_t child = fork();
  if (!child) _exit(execvp(argv[1], argv + 1));
  int status;
  struct rusage usage;
  wait4(child, &status, 0, &usage);
  printf("%ld\n", usage.ru_maxrss);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
