// What the stand-ins know of the phone. The script `release` sets it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
enum { UIDS_PER_USER = 100000 };
static inline int is(const char *word, const char *expected) { return word && !strcmp(word, expected); }
// A file's first line, which is empty if there is none. The next call overwrites it.
static inline char *first_line(const char *directory, const char *name) {
  static char line[1000];
  char path[2000];
  snprintf(path, sizeof path, "%s/%s", directory, name);
  FILE *file = fopen(path, "re");
  if (!file || !fgets(line, sizeof line, file)) line[0] = 0;
  if (file) fclose(file);
  line[strcspn(line, "\n")] = 0;
  return line;
}
static inline char *property(const char *name) { return first_line("/dev/properties", name); }
static inline int release(void) { return atoi(property("ro.build.version.release")); }
static inline int holds(const char *condition) {
  char path[100];
  snprintf(path, sizeof path, "/conditions/%s", condition);
  return !access(path, F_OK);
}
struct package { char name[200]; int uid, debuggable, profileable; };
// Finds a line of packages.list by its name, or else by its uid.
static inline int find_package(struct package *it, const char *name, int uid) {
  FILE *list = fopen("/data/system/packages.list", "re");
  int is_found = 0;
  while (!is_found && fscanf(list, "%199s %d %d %d %*s", it->name, &it->uid, &it->debuggable, &it->profileable) == 4)
    is_found = name ? is(name, it->name) : uid == it->uid;
  fclose(list);
  return is_found;
}
