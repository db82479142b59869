package org.example;

/** Each public method is a scenario. The tests list every call that is made here. */
public class App {
  static int sink;

  static int leaf(int rounds) {
    int x = 1;
    for (int i = 0; i < rounds; i++) x = x * 31 + (x >>> 7) + i;
    return x;
  }

  static int middle(int rounds) { return leaf(rounds) + 1; }

  static int outer(int rounds) { return middle(rounds) + 1; }

  public static void hot() {
    while (Native.more()) sink += outer(20000);
  }

  // From Java to C, back, and to C again.
  static class Callback implements Runnable {
    public void run() { sink += leaf(20000) + Native.work(20000); }
  }

  static void viaJni() { Native.call(new Callback()); }

  public static void jni() {
    while (Native.more()) viaJni();
  }

  // Most of the time goes to JNI's stubs.
  static void cross() {
    for (int i = 0; i < 1000; i++) sink += Native.work(1);
  }

  // And here, to the starts and ends of methods.
  static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

  static class Node {
    Node next;
    int[] values = new int[20];
  }

  static Node kept, none;

  static void allocate() {
    kept = null;
    for (int i = 0; i < 2000; i++) {
      Node node = new Node();
      node.next = kept;
      kept = node;
    }
  }

  static void traverse() {
    for (Node node = kept; node != null; node = node.next) sink += node.values.length;
  }

  interface Shape { int area(int side); }

  static class Square implements Shape {
    public int area(int side) { return side * side; }
  }

  static class Locked implements Shape {
    public synchronized int area(int side) { return side + 7; }
  }

  static void dispatch() {
    Shape[] shapes = {new Square(), new Locked()};
    for (int i = 0; i < 2000; i++) sink += shapes[i & 1].area(i);
  }

  static int thrower(int depth) {
    if (depth == 0) throw new RuntimeException("thrown");
    return thrower(depth - 1) + 1;
  }

  static void catcher() {
    for (int i = 0; i < 10; i++) {
      try { thrower(5); } catch (RuntimeException expected) { sink++; }
    }
  }

  static class Worker extends Thread {
    Worker() { super("worker"); }

    public void run() {
      while (Native.more()) {
        sink += outer(20000);
        Native.sleep(1000);
      }
    }
  }

  public static void mixed() {
    new Worker().start();
    while (Native.more()) {
      viaJni();
      cross();
      sink += fib(20);
      allocate();
      traverse();
      dispatch();
      catcher();
    }
  }

  // Compiled code asks the runtime about an interface: on arm64, by way of a thunk.
  static void cast(Object object) {
    if (object instanceof Shape) sink++;
  }

  public static void casts() {
    Object square = new Square();
    while (Native.more()) for (int i = 0; i < 1000; i++) cast(square);
  }

  // Compiled code does not check for null. It faults, and ART's handler of SIGSEGV throws.
  static int dereference(Node node) { return node.values.length; }

  static void survive() {
    try { sink += dereference(none); } catch (NullPointerException expected) { sink++; }
  }

  public static void nulls() {
    while (Native.more()) survive();
  }

  static void surviveToo() {
    try { sink -= dereference(none); } catch (NullPointerException expected) { sink--; }
  }

  public static void nullsByTurns() {
    while (Native.more()) {
      survive();
      surviveToo();
    }
  }

  static int descend(int depth) { return depth == 0 ? leaf(400000) : descend(depth - 1) + 1; }

  public static void deep() {
    while (Native.more()) sink += descend(1500);
  }

  // It is never called again, so the JIT replaces it while it runs.
  public static void loop() {
    for (int i = 0; (i & 0xfffff) != 0 || Native.more(); i++) sink = sink * 31 + i;
  }
}
