package org.example;

/** All that a program can ask of the world: the class library is empty. launch.c has the other half. */
public class Native {
  /** Whether the program has CPU time left. */
  public static native boolean more();

  public static native void sleep(int microseconds);

  public static native int work(int rounds);

  public static native void call(Runnable callback);
}
