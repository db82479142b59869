// launch APK CLASS METHOD SECONDS [ART_OPTION...]: starts ART, loads the APK as Android's class loader
// does, and calls a `static void METHOD()`. It also has the native half of Native.java.
#include <jni.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// In CPU time, so that a busy machine does not mean fewer samples.
static double deadline;

static double now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// Only the monotonic clock needs no system call, so the other is read once the time may be up.
static jboolean native_more(JNIEnv *env, jclass class) {
  static _Thread_local double next_look;
  if (now(CLOCK_MONOTONIC) < next_look) return JNI_TRUE;
  double left = deadline - now(CLOCK_PROCESS_CPUTIME_ID);
  next_look = now(CLOCK_MONOTONIC) + left;
  return left > 0;
}

static void native_sleep(JNIEnv *env, jclass class, jint microseconds) { usleep(microseconds); }

static jint native_work(JNIEnv *env, jclass class, jint rounds) {
  volatile unsigned x = 1;
  while (rounds--) x = x * 31 + rounds;
  return x;
}

static void native_call(JNIEnv *env, jclass class, jobject callback) {
  (*env)->CallVoidMethod(env, callback, (*env)->GetMethodID(env, (*env)->GetObjectClass(env, callback), "run", "()V"));
  __asm__ volatile(""); // not a tail call
}

static JNIEnv *env; // the main thread's

static void *checked(void *result) {
  if ((*env)->ExceptionCheck(env)) (*env)->FatalError(env, "an exception was thrown");
  return result;
}

static jclass find(const char *name) { return checked((*env)->FindClass(env, name)); }

static jmethodID static_method(jclass class, const char *name, const char *signature) {
  return checked((*env)->GetStaticMethodID(env, class, name, signature));
}

// The class library has no constructors that do anything. ART reads these fields itself.
static jobject object_with(const char *class, const char *field, const char *type, jobject value) {
  jobject object = (*env)->AllocObject(env, find(class));
  (*env)->SetObjectField(env, object, checked((*env)->GetFieldID(env, find(class), field, type)), value);
  return object;
}

#define DEX_FILE "dalvik/system/DexFile"
#define LIST "dalvik/system/DexPathList"
#define ELEMENT LIST "$Element"
static jobject loader, dex_file, cookie;

static jobject list_of(jsize count, jobject element) {
  return object_with(LIST, "dexElements", "[L" ELEMENT ";", (*env)->NewObjectArray(env, count, find(ELEMENT), element));
}

// The loader is still empty when the APK is opened, and that is the context which dex2oat was given.
static void open_apk(const char *path) {
  loader = object_with("dalvik/system/PathClassLoader", "pathList", "L" LIST ";", list_of(0, NULL));
  jmethodID open = static_method(find(DEX_FILE), "openDexFileNative",
    "(Ljava/lang/String;Ljava/lang/String;ILjava/lang/ClassLoader;[L" ELEMENT ";)Ljava/lang/Object;");
  cookie = checked((*env)->CallStaticObjectMethod(env, find(DEX_FILE), open, (*env)->NewStringUTF(env, path), NULL, 0, loader, NULL));
  dex_file = object_with(DEX_FILE, "mCookie", "Ljava/lang/Object;", cookie);
  jfieldID path_list = (*env)->GetFieldID(env, (*env)->GetObjectClass(env, loader), "pathList", "L" LIST ";");
  (*env)->SetObjectField(env, loader, path_list, list_of(1, object_with(ELEMENT, "dexFile", "L" DEX_FILE ";", dex_file)));
}

static jclass load_class(const char *name) {
  jmethodID define = static_method(find(DEX_FILE), "defineClassNative",
    "(Ljava/lang/String;Ljava/lang/ClassLoader;Ljava/lang/Object;L" DEX_FILE ";)Ljava/lang/Class;");
  return checked((*env)->CallStaticObjectMethod(env, find(DEX_FILE), define, (*env)->NewStringUTF(env, name), loader, cookie, dex_file));
}

int main(int count, char **arguments) {
  if (count < 5) return 2;
  JavaVMOption *options = calloc(count, sizeof *options);
  for (int i = 5; i < count; i++) options[i - 5].optionString = arguments[i];
  JavaVM *vm;
  if (JNI_CreateJavaVM(&vm, &env, &(JavaVMInitArgs){JNI_VERSION_1_6, count - 5, options})) return 1;

  open_apk(arguments[1]);
  JNINativeMethod natives[] = {
    {"more", "()Z", native_more}, {"sleep", "(I)V", native_sleep}, {"work", "(I)I", native_work},
    {"call", "(Ljava/lang/Runnable;)V", native_call},
  };
  (*env)->RegisterNatives(env, load_class("org.example.Native"), natives, sizeof natives / sizeof *natives);
  jclass class = load_class(arguments[2]);
  deadline = now(CLOCK_PROCESS_CPUTIME_ID) + atof(arguments[4]);
  (*env)->CallStaticVoidMethod(env, class, static_method(class, arguments[3], "()V"));
  checked(NULL);
  usleep(600000); // ART can be asked about its methods only while it lives
  _exit(0);
}
