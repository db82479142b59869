// Preloaded, it makes a program take the kernel for the one that $RELEASE and $BUILD describe.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>
int uname(struct utsname *names) {
  int status = syscall(SYS_uname, names);
  snprintf(names->release, sizeof names->release, "%s", getenv("RELEASE"));
  snprintf(names->version, sizeof names->version, "%s", getenv("BUILD"));
  return status;
}
