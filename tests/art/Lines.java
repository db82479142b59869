package org.example;

/** The tests find the lines by their comments. */
public class Lines {
  static int sink;

  static int spin(int rounds) {
    int x = 1;
    for (int i = 0; i < rounds; i++) x = x * 31 + (x >>> 7) + i; // spin
    return x;
  }

  static void first() { sink += spin(20000); } // first

  static void second() {
    sink++;
    sink += spin(20000); // second
  }

  static void third() {
    sink++;
    sink += spin(20000); // third
  }

  // Its first instruction is a call.
  static void all() {
    first(); // all calls first
    second(); // all calls second
    third(); // all calls third
  }

  public static void run() {
    while (Native.more()) {
      all(); // run
    }
  }
}
