import com.google.gson.JsonObject;
import java.net.ServerSocket;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.MetaStoreThread;
import org.apache.hadoop.hive.metastore.ObjectStore;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.model.MPartitionColumnStatistics;
import org.apache.hadoop.hive.metastore.model.MTableColumnStatistics;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.metastore.txn.TxnStore;
import org.apache.hadoop.hive.ql.Driver;
import org.apache.hadoop.hive.ql.processors.CommandProcessorResponse;
import org.apache.hadoop.hive.ql.txn.compactor.Cleaner;
import org.apache.hadoop.hive.ql.txn.compactor.Worker;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.hive.hcatalog.streaming.DelimitedInputWriter;
import org.apache.hive.hcatalog.streaming.HiveEndPoint;
import org.apache.hive.hcatalog.streaming.StreamingConnection;
import org.apache.hive.hcatalog.streaming.TransactionBatch;
import org.apache.thrift.TProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TTransportFactory;
import org.apache.thrift.transport.layered.TFramedTransport;

/** What the judge does differently on Hive 2.3. */
final class Generation {
  private Generation() {}

  static void configure(HiveConf conf) {
    conf.set("hive.execution.engine", "mr");
  }

  static void createSchema(HiveConf conf) throws Exception {
    TxnDbUtil.prepDb(conf);
    // Tables appear when their class is first used, but the compactor queries these two with plain SQL.
    ObjectStore store = new ObjectStore();
    store.setConf(conf);
    store.getPersistenceManager().getExtent(MTableColumnStatistics.class);
    store.getPersistenceManager().getExtent(MPartitionColumnStatistics.class);
  }

  static IHMSHandler metastoreHandler(HiveConf conf) throws Exception {
    return RetryingHMSHandler.getProxy(conf, new HiveMetaStore.HMSHandler("judge", conf, false), false);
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
    throw new IllegalArgumentException("unknown server " + request.get("server"));
  }

  static Driver driver(HiveConf conf) {
    return new Driver(conf);
  }

  static void run(Driver driver, String sql) throws Exception {
    CommandProcessorResponse response = driver.run(sql);
    if (response.getResponseCode() != 0) {
      throw new IllegalStateException(response.getErrorMessage(), response.getException());
    }
  }

  static void runWorker(HiveConf conf) throws Exception {
    runOnce(new Worker(), conf);
  }

  static void listCandidates(TxnStore store, Consumer<String> names) throws Exception {
    store.findPotentialCompactions(1000).forEach(candidate -> names.accept(candidate.getFullPartitionName()));
  }

  static void forgetEmptyTransactions(TxnStore store) throws Exception {
    store.cleanEmptyAbortedTxns();
  }

  static void runCleaner(HiveConf conf) throws Exception {
    runOnce(new Cleaner(), conf);
  }

  static Stream stream(HiveConf conf, String database, String table, List<String> columns) throws Exception {
    HiveEndPoint end = new HiveEndPoint(conf.get("hive.metastore.uris"), database, table, null);
    StreamingConnection connection = end.newConnection(false, conf, "judge");
    DelimitedInputWriter writer = new DelimitedInputWriter(columns.toArray(new String[0]), ",", end, conf, connection);
    TransactionBatch batch = connection.fetchTransactionBatch(Stream.BATCH_SIZE, writer);
    return new Stream() {
      @Override
      void begin() throws Exception {
        batch.beginNextTransaction();
      }

      @Override
      void write(byte[] record) throws Exception {
        batch.write(record);
      }

      @Override
      void commit() throws Exception {
        batch.commit();
      }

      @Override
      void abort() throws Exception {
        batch.abort();
      }

      @Override
      void close() throws Exception {
        batch.close();
        connection.close();
      }
    };
  }

  /** A thread that starts out stopped makes exactly one pass. */
  private static void runOnce(MetaStoreThread thread, HiveConf conf) throws Exception {
    thread.setHiveConf(new HiveConf(conf));
    thread.init(new AtomicBoolean(true), new AtomicBoolean());
    thread.start();
    ((Thread) thread).join();
  }
}
