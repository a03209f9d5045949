import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Real Hive in one JVM: its Metastore on one loopback port, and sessions for the tests on another. */
public final class Judge {
  private Judge() {}

  public static void main(String[] args) throws Exception {
    HiveConf conf = configuration();
    Generation.createSchema(conf);

    // Hive's own launcher binds every interface, so its handler is served from here.
    ServerSocket metastore = listen();
    TThreadPoolServer.Args server =
        new TThreadPoolServer.Args(new TServerSocket(metastore))
            .processor(new TUGIBasedProcessor<>(Generation.metastoreHandler(conf)))
            .transportFactory(Generation.transportFactory());
    new Thread(new TThreadPoolServer(server)::serve, "metastore").start();

    String uri = "thrift://127.0.0.1:" + metastore.getLocalPort();
    ServerSocket control = listen();
    System.out.println("judge ready " + metastore.getLocalPort() + " " + control.getLocalPort());
    while (true) {
      Socket client = control.accept();
      new Thread(new Session(client, uri)).start();
    }
  }

  static HiveConf configuration() {
    HiveConf conf = new HiveConf();
    Generation.configure(conf);
    return conf;
  }

  private static ServerSocket listen() throws IOException {
    return new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
  }
}
