import com.google.gson.JsonObject;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HMSHandler;
import org.apache.hadoop.hive.metastore.HMSHandlerProxyFactory;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.ObjectStore;
import org.apache.hadoop.hive.metastore.model.MPartitionColumnStatistics;
import org.apache.hadoop.hive.metastore.model.MTableColumnStatistics;
import org.apache.hadoop.hive.metastore.security.TUGIContainingTransport;
import org.apache.hadoop.hive.metastore.txn.TxnStore;
import org.apache.hadoop.hive.ql.Driver;
import org.apache.hadoop.hive.ql.txn.compactor.Cleaner;
import org.apache.hadoop.hive.ql.txn.compactor.CompactorThread;
import org.apache.hadoop.hive.ql.txn.compactor.Worker;
import org.apache.thrift.TProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TTransportFactory;
import org.apache.thrift.transport.layered.TFramedTransport;

/** What the judge does differently on Hive 4.1 and 4.2. */
final class Generation {
  private Generation() {}

  static void configure(HiveConf conf) {
    conf.set("hive.execution.engine", "mr");
    // Column statistics take a third of an INSERT's time. The scenarios that they could affect turn them on.
    conf.set("hive.stats.column.autogather", "false");
    conf.set("hive.metastore.transactional.event.listeners", "AcidListener");
    // HiveServer2 tells the Metastore what it can do, and gets no ACID table otherwise.
    conf.set(
        HiveConf.ConfVars.METASTORE_CLIENT_CAPABILITIES.varname,
        "EXTREAD,EXTWRITE,HIVEBUCKET2,HIVEFULLACIDREAD,HIVEFULLACIDWRITE,HIVEMANAGEDINSERTREAD,"
            + "HIVEMANAGEDINSERTWRITE,HIVEMANAGESTATS,HIVECACHEINVALIDATE,HIVESQL");
  }

  static void createSchema(HiveConf conf) throws Exception {
    String url = conf.get("javax.jdo.option.ConnectionURL");
    String name = url.contains("derby") ? "derby.sql" : "postgres.sql";
    String script = Files.readString(Path.of(System.getProperty("judge.home"), "lib", name));
    try (Connection database = DriverManager.getConnection(url)) {
      for (String statement : script.replaceAll("(?m)--.*$", "").split(";")) {
        // The script is Hive 4.0's. The tables of column statistics have changed since, and Hive creates them itself.
        if (!statement.isBlank() && !statement.matches("(?s).*(_COL_STATS|COMMENT ON).*")) {
          database.createStatement().execute(statement);
        }
      }
    }
    // Tables appear when their class is first used, but the compactor queries these two with plain SQL.
    ObjectStore store = new ObjectStore();
    store.setConf(conf);
    store.getPersistenceManager().getExtent(MTableColumnStatistics.class);
    store.getPersistenceManager().getExtent(MPartitionColumnStatistics.class);
  }

  static IHMSHandler metastoreHandler(HiveConf conf) throws Exception {
    return HMSHandlerProxyFactory.getProxy(conf, new HMSHandler("judge", conf), false);
  }

  static TTransportFactory transportFactory() {
    return new TUGIContainingTransport.Factory();
  }

  static TTransportFactory framedTransportFactory() {
    return new TFramedTransport.Factory();
  }

  static Consumer<TThreadPoolServer.Args> kerberos(HiveConf conf, TProcessor calls) throws Exception {
    throw new UnsupportedOperationException("this judge has no Kerberos");
  }

  static int startServer(Metastore metastore, ServerSocket socket, JsonObject request) throws Exception {
    return Logins.start(metastore, socket, request);
  }

  static Driver driver(HiveConf conf) {
    return new Driver(conf);
  }

  static void run(Driver driver, String sql) throws Exception {
    driver.run(sql);
  }

  static void runWorker(HiveConf conf) throws Exception {
    runOnce(new Worker(), conf);
  }

  static void listCandidates(TxnStore store, Consumer<String> names) throws Exception {
    store.findPotentialCompactions(1000, -1).forEach(candidate -> names.accept(candidate.getFullPartitionName()));
  }

  static void forgetEmptyTransactions(TxnStore store) throws Exception {
    // Hive keeps the empty transactions of the last second.
    Thread.sleep(1100);
    store.cleanEmptyAbortedAndCommittedTxns();
  }

  static void runCleaner(HiveConf conf) throws Exception {
    // The cleaner takes any transaction of the last second as one that may be open.
    Thread.sleep(1100);
    runOnce(new Cleaner(), conf);
  }

  static Stream stream(HiveConf conf, String database, String table, List<String> columns) {
    throw new UnsupportedOperationException("this judge has no streaming client");
  }

  /** A thread that starts out stopped makes exactly one pass. */
  private static void runOnce(CompactorThread thread, HiveConf conf) throws Exception {
    thread.setConf(new HiveConf(conf));
    thread.init(new AtomicBoolean(true));
    thread.start();
    thread.join();
  }
}
