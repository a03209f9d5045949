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
import org.apache.hadoop.hive.metastore.security.HadoopThriftAuthBridge;
import org.apache.hadoop.hive.metastore.security.TUGIContainingTransport;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.metastore.utils.MetaStoreUtils;
import org.apache.hadoop.hive.metastore.txn.TxnStore;
import org.apache.hadoop.hive.ql.Driver;
import org.apache.hadoop.hive.ql.processors.CommandProcessorResponse;
import org.apache.hadoop.hive.ql.session.SessionState;
import org.apache.hadoop.hive.ql.txn.compactor.Cleaner;
import org.apache.hadoop.hive.ql.txn.compactor.Worker;
import org.apache.hive.streaming.HiveStreamingConnection;
import org.apache.hive.streaming.StrictDelimitedInputWriter;
import org.apache.hive.streaming.StrictJsonWriter;
import org.apache.thrift.TProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TFramedTransport;
import org.apache.thrift.transport.TTransportFactory;

/** What the judge does differently on Hive 3.1. */
final class Generation {
  private Generation() {}

  static void configure(HiveConf conf) {
    conf.set("hive.execution.engine", "mr");
    // A remote Metastore of this release fails with a ClassCastException when it merges column statistics.
    conf.set("hive.stats.column.autogather", "false");
    // Each query would ask every database for its materialized views, and each trial leaves a database behind.
    conf.set("hive.materializedview.rewriting", "false");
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
    HadoopThriftAuthBridge.Server sasl =
        HadoopThriftAuthBridge.getBridge()
            .createServer(
                conf.get("hive.metastore.kerberos.keytab.file"), conf.get("hive.metastore.kerberos.principal"), null);
    sasl.setSecretManager(Tokens.manager(conf).getSecretManager());
    TTransportFactory transports = sasl.createTransportFactory(MetaStoreUtils.getMetaStoreSaslProperties(conf, false));
    return server -> server.transportFactory(transports).processor(sasl.wrapProcessor(calls));
  }

  static int startServer(Metastore metastore, ServerSocket socket, JsonObject request) throws Exception {
    if (!request.get("server").getAsString().equals("tokens")) {
      throw new IllegalArgumentException("unknown server " + request.get("server"));
    }
    socket.close();
    Tokens.writeFile(metastore.conf, request.get("user").getAsString(), request.get("file").getAsString());
    return 0;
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
    Worker worker =
        new Worker() {
          @Override
          public void run() {
            // The queries that compact an insert-only table need a session, which this release forgets to start.
            SessionState.start(new HiveConf(conf));
            super.run();
          }
        };
    runOnce(worker, conf);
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
    HiveStreamingConnection connection =
        HiveStreamingConnection.newBuilder()
            .withDatabase(database)
            .withTable(table)
            .withRecordWriter(
                columns.isEmpty()
                    ? StrictJsonWriter.newBuilder().build()
                    : StrictDelimitedInputWriter.newBuilder().withFieldDelimiter(',').build())
            .withTransactionBatchSize(Stream.BATCH_SIZE)
            .withHiveConf(conf)
            .connect();
    return new Stream() {
      @Override
      void begin() throws Exception {
        connection.beginTransaction();
      }

      @Override
      void write(byte[] record) throws Exception {
        connection.write(record);
      }

      @Override
      void commit() throws Exception {
        connection.commitTransaction();
      }

      @Override
      void abort() throws Exception {
        connection.abortTransaction();
      }

      @Override
      void close() throws Exception {
        connection.close();
      }
    };
  }

  /** A thread that starts out stopped makes exactly one pass. */
  private static void runOnce(MetaStoreThread thread, HiveConf conf) throws Exception {
    thread.setConf(new HiveConf(conf));
    thread.init(new AtomicBoolean(true), new AtomicBoolean());
    thread.start();
    ((Thread) thread).join();
  }
}
