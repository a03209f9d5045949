import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.function.Consumer;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore.Processor;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.thrift.TProcessor;
import org.apache.thrift.protocol.TCompactProtocol;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/**
 * Real Hive in one JVM, on three loopback ports: its Metastore, sessions for the tests, and its Metastore again, behind
 * Kerberos if Hadoop has that on and otherwise framed and compact.
 */
public final class Judge {
  private Judge() {}

  public static void main(String[] args) throws Exception {
    HiveConf conf = configuration();
    Generation.createSchema(conf);

    boolean secure = UserGroupInformation.isSecurityEnabled();
    if (secure) {
      UserGroupInformation.loginUserFromKeytab(
          conf.get("hive.metastore.kerberos.principal"), conf.get("hive.metastore.kerberos.keytab.file"));
    }

    // Hive's own launcher binds every interface, so its handler is served from here.
    IHMSHandler handler = Generation.metastoreHandler(conf);
    TProcessor asCaller = secure ? new Processor<>(handler) : new TUGIBasedProcessor<>(handler);
    int plain = serve(server -> server.processor(asCaller).transportFactory(Generation.transportFactory()));
    int other = serve(secure ? Generation.kerberos(conf, asCaller) : server -> framedAndCompact(server, handler));

    String uri = "thrift://127.0.0.1:" + plain;
    ServerSocket control = listen();
    System.out.println("judge ready " + plain + " " + control.getLocalPort() + " " + other);
    while (true) {
      Socket client = control.accept();
      new Thread(new Session(client, uri)).start();
    }
  }

  private static int serve(Consumer<TThreadPoolServer.Args> configure) throws Exception {
    ServerSocket socket = listen();
    TThreadPoolServer.Args server = new TThreadPoolServer.Args(new TServerSocket(socket));
    configure.accept(server);
    new Thread(new TThreadPoolServer(server)::serve, "metastore").start();
    return socket.getLocalPort();
  }

  private static void framedAndCompact(TThreadPoolServer.Args server, IHMSHandler handler) {
    server.processor(new Processor<>(handler));
    server.transportFactory(Generation.framedTransportFactory()).protocolFactory(new TCompactProtocol.Factory());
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
