// embeds_node LIBRARY ARGUMENT...: a program that loads Node as a library, and runs it.
#include <dlfcn.h>
int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  int (*start)(int, char **) = library ? dlsym(library, "_ZN4node5StartEiPPc") : 0;
  return start ? start(argc - 1, argv + 1) : 125;
}
