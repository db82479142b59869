// embedder MODE MILLISECONDS: a program that has a JVM inside it, and runs Calls on its main thread.
#include <jni.h>

__attribute__((noipa)) void run_java(JNIEnv *env, char **arguments) {
  jclass calls = (*env)->FindClass(env, "Calls"), string = (*env)->FindClass(env, "java/lang/String");
  jobjectArray array = (*env)->NewObjectArray(env, 2, string, NULL);
  for (int n = 0; n < 2; n++) (*env)->SetObjectArrayElement(env, array, n, (*env)->NewStringUTF(env, arguments[n]));
  (*env)->CallStaticVoidMethod(env, calls, (*env)->GetStaticMethodID(env, calls, "main", "([Ljava/lang/String;)V"), array);
  (*env)->ExceptionDescribe(env);
}

int main(int count, char **arguments) {
  JavaVM *vm;
  JNIEnv *env;
  JavaVMOption option = {"-Djava.class.path=."};
  JavaVMInitArgs options = {JNI_VERSION_10, 1, &option};
  if (count != 3 || JNI_CreateJavaVM(&vm, (void **)&env, &options)) return 1;
  run_java(env, arguments + 1);
  return (*vm)->DestroyJavaVM(vm);
}
