import java.nio.charset.StandardCharsets;

/** Hive's own streaming client, writing records of values separated by commas. */
abstract class Stream {
  /** Transactions in one batch, and so in one delta directory. */
  static final int BATCH_SIZE = 4;

  abstract void begin() throws Exception;

  abstract void write(byte[] record) throws Exception;

  abstract void commit() throws Exception;

  abstract void abort() throws Exception;

  abstract void close() throws Exception;

  final void step(String step) throws Exception {
    switch (step) {
      case "begin":
        begin();
        break;
      case "commit":
        commit();
        break;
      case "abort":
        abort();
        break;
      case "close":
        close();
        break;
      default:
        write(step.getBytes(StandardCharsets.UTF_8));
    }
  }
}
