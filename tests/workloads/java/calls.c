// The native methods of Calls.java.
#include <fcntl.h>
#include <jni.h>
#include <time.h>

static volatile unsigned long sink;

__attribute__((noipa)) void native_leaf(void) {
  for (int n = 0; n < 3000; n++) sink = sink * 6364136223846793005 + n;
}

JNIEXPORT jlong Java_Calls_cpuMilliseconds(JNIEnv *env, jclass class) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

JNIEXPORT jlong Java_Calls_outward(JNIEnv *env, jclass class, jlong x) {
  static jmethodID inward;
  if (!inward) inward = (*env)->GetStaticMethodID(env, class, "inward", "(J)J");
  native_leaf();
  return (*env)->CallStaticLongMethod(env, class, inward, x) + 1;
}

// Keeps the Java frames as they are, for two tools to look at.
JNIEXPORT void Java_Calls_hold(JNIEnv *env, jclass class) {
  creat("holding", 0644);
  for (;;) native_leaf();
}
