public class Fail {
    public static void main(String[] args) {
        int n = Integer.parseInt(args[1]);
        switch (args[0]) {
            case "throw" -> throw new IllegalStateException("diverged at step " + n);
            case "index" -> System.out.println(args[n + 2]);
            case "parse" -> Integer.parseInt("x" + n);
            case "other-parse" -> Integer.parseInt("y" + n);
            default -> throw new RuntimeException("the run failed", new ArithmeticException(args[0]));
        }
    }
}
