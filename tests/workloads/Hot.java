// All the work is in `inner`, under `middle` and `outer`.
public class Hot {
  static long inner(long x) {
    for (int n = 0; n < 20000; n++) x = x * 6364136223846793005L + 1;
    return x;
  }

  static long middle(long x) { return inner(x) + 1; }

  static long outer(long x) { return middle(x) + 1; }

  public static void main(String[] arguments) {
    long x = 1;
    for (int round = 0; round < 50_000; round++) x = outer(x);
    System.out.println(x);
  }
}
