// Calls MODE MILLISECONDS: a known call graph, for so much CPU time of its main thread.
// Each method lists those of this program that can be its nearest caller, after "called by".
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.function.LongUnaryOperator;

public class Calls {
  static native long cpuMilliseconds(); // called by main
  static native long outward(long x); // called by crossing
  static native void hold(); // called by inner

  static final HashMap<Long, Long> MAP = new HashMap<>();
  static final long[] FROM = new long[4096], TO = new long[4096];
  static final Object[] KEPT = new Object[4096];
  static final Shape[] SHAPES = {new Square(), new Circle(), new Star()};
  static boolean isHolding;
  static int kinds = 1;

  interface Shape { long area(long x); }

  static class Square implements Shape {
    public long area(long x) { return x * x + 1; } // called by dispatch
  }

  static class Circle implements Shape {
    public long area(long x) { return x * 3 + 1; } // called by dispatch
  }

  static class Star implements Shape {
    public long area(long x) { return x * 5 + 1; } // called by dispatch
  }

  // Its classes are unloaded with it.
  static class Loader extends ClassLoader {
    LongUnaryOperator load(String name) throws Exception { // called by even odd
      try (InputStream file = Calls.class.getResourceAsStream(name + ".class")) {
        byte[] bytes = file.readAllBytes();
        Class<?> loaded = defineClass(name, bytes, 0, bytes.length);
        return (LongUnaryOperator) loaded.getConstructor().newInstance();
      }
    }
  }

  // Two classes of one shape, so that each fits into the memory of the other.
  public static class Even implements LongUnaryOperator {
    public long applyAsLong(long x) { // called by even
      for (int n = 0; n < 3000; n++) x = spinEven(x);
      return x;
    }

    static long spinEven(long x) { // called by Even.applyAsLong
      for (int n = 0; n < 2000; n++) x = x * 6364136223846793005L + (x >>> 9);
      return x;
    }
  }

  public static class Odds implements LongUnaryOperator {
    public long applyAsLong(long x) { // called by odd
      for (int n = 0; n < 3000; n++) x = spinOdds(x);
      return x;
    }

    static long spinOdds(long x) { // called by Odds.applyAsLong
      for (int n = 0; n < 2000; n++) x = x * 6364136223846793005L + (x >>> 9);
      return x;
    }
  }

  static long even(long x) throws Exception { // called by main
    LongUnaryOperator plugin = new Loader().load("Calls$Even");
    for (int n = 0; n < 10; n++) x = plugin.applyAsLong(x);
    return x;
  }

  static long odd(long x) throws Exception { // called by main
    LongUnaryOperator plugin = new Loader().load("Calls$Odds");
    for (int n = 0; n < 10; n++) x = plugin.applyAsLong(x);
    return x;
  }

  static long leaf(long x) { // called by inner inward recurse
    for (int n = 0; n < 40; n++) x = x * 6364136223846793005L + (x >>> 9);
    return x;
  }

  static long inner(long x) { // called by middle
    if (isHolding) hold();
    return leaf(x) + 1;
  }

  static long middle(long x) { // called by outer
    return inner(x) + 1;
  }

  static long outer(long x) { // called by round
    for (int n = 0; n < 300; n++) x = middle(x);
    return x;
  }

  // Each new kind of receiver deoptimises it.
  static long dispatch(long x) { // called by round
    for (int n = 0; n < 3000; n++) x = SHAPES[n % kinds].area(x);
    return x;
  }

  static long allocate(long x) { // called by round
    for (int n = 0; n < 200; n++) KEPT[(int) (x + n) & 4095] = new long[64];
    for (long n = 0; n < 200; n++) MAP.put(n, x + MAP.getOrDefault(n + 1, n));
    for (int n = 0; n < 8; n++) System.arraycopy(FROM, n, TO, 0, 4000);
    return x + 1;
  }

  static long fail(long x) { // called by recover
    throw new IllegalStateException();
  }

  static long recover(long x) { // called by round
    try {
      return fail(x);
    } catch (IllegalStateException expected) {
      return x + 1;
    }
  }

  static long inward(long x) { // called by outward
    for (int n = 0; n < 100; n++) x = leaf(x);
    return x;
  }

  static long crossing(long x) { // called by round
    return outward(x) + 1;
  }

  static long round(long x) { // called by main
    x = outer(x);
    x = dispatch(x);
    x = allocate(x);
    x = recover(x);
    return crossing(x);
  }

  static long recurse(long x, int depth) { // called by recurse first second
    if (depth > 0) return recurse(x, depth - 1) + 1;
    for (int n = 0; n < 20000; n++) x = leaf(x);
    return x;
  }

  // Two callers with frames of one size, which a deep stack must not confuse.
  static long first(long x) { // called by main
    for (int n = 0; n < 200; n++) x = recurse(x, 3000);
    return x;
  }

  static long second(long x) { // called by main
    for (int n = 0; n < 200; n++) x = recurse(x, 3000);
    return x;
  }

  static void rest() throws Exception { // called by main
    Thread.sleep(20);
  }

  public static void main(String[] arguments) throws Exception {
    System.load(Paths.get("libcalls.so").toAbsolutePath().toString());
    String mode = arguments[0];
    long x = 1, start = cpuMilliseconds(), budget = Long.parseLong(arguments[1]);
    Files.write(Paths.get("ready"), new byte[0]);
    for (long turn = 0, used = 0; used < budget; turn++) {
      if (mode.equals("deep") && turn % 2 == 0) {
        x = first(x);
      } else if (mode.equals("deep")) {
        x = second(x);
      } else if (mode.equals("rest")) {
        rest();
      } else if (mode.equals("unload")) {
        if (turn % 2 == 0) x = even(x);
        else x = odd(x);
        if (turn % 3 == 2) System.gc();
      } else {
        kinds = (int) Math.min(3, 1 + 4 * used / Math.min(budget, 2000));
        isHolding = mode.equals("hold") && used > 600;
        for (int n = 0; n < 10; n++) x = round(x);
      }
      used = cpuMilliseconds() - start;
    }
  }
}
