cat >Churn.java <<'JAVA'
public class Churn {
  public static void main(String[] args) {
    // 100 MiB are live at any time, while twice the sandbox's memory goes by.
    byte[][] live = new byte[1600][];
    long total = 0;
    for (int i = 0; i < 32768; i++) total += (live[i % live.length] = new byte[65536]).length;
    Runtime runtime = Runtime.getRuntime();
    System.out.printf("%d MiB, %d CPU, heap fits: %b%n", total >> 20, runtime.availableProcessors(), runtime.maxMemory() < 1 << 30);
  }
}
JAVA
java Churn.java
