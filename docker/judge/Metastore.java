import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.InetAddress;
import java.net.ServerSocket;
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
 * Hive's Metastore on loopback ports. Hive's own launcher binds every interface, so its handler is served from here. As
 * a program, it is a second instance on the database at DATABASE_URL.
 */
public final class Metastore {
  final HiveConf conf;
  final IHMSHandler handler;
  private final TProcessor asCaller;

  Metastore(HiveConf conf) throws Exception {
    boolean secure = UserGroupInformation.isSecurityEnabled();
    if (secure) {
      UserGroupInformation.loginUserFromKeytab(
          conf.get("hive.metastore.kerberos.principal"), conf.get("hive.metastore.kerberos.keytab.file"));
    }
    this.conf = conf;
    IHMSHandler concurrent = Generation.metastoreHandler(conf);
    handler = conf.get("javax.jdo.option.ConnectionURL").contains("derby") ? oneCallAtATime(concurrent) : concurrent;
    asCaller = secure ? new Processor<>(handler) : new TUGIBasedProcessor<>(handler);
  }

  /** Under concurrent calls, Derby's table locks and Hive's own mutexes wait for each other. */
  private static IHMSHandler oneCallAtATime(IHMSHandler handler) {
    InvocationHandler inTurn =
        (proxy, method, arguments) -> {
          synchronized (handler) {
            try {
              return method.invoke(handler, arguments);
            } catch (InvocationTargetException e) {
              throw e.getCause();
            }
          }
        };
    return (IHMSHandler) Proxy.newProxyInstance(Metastore.class.getClassLoader(), new Class<?>[] {IHMSHandler.class}, inTurn);
  }

  public static void main(String[] args) throws Exception {
    System.setProperty("javax.jdo.option.ConnectionURL", System.getenv("DATABASE_URL"));
    System.setProperty("javax.jdo.option.ConnectionDriverName", "org.apache.derby.jdbc.ClientDriver");
    System.out.println("ready " + new Metastore(Judge.configuration()).servePlain(listen()));
  }

  static ServerSocket listen() throws IOException {
    return new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
  }

  int servePlain(ServerSocket socket) throws Exception {
    return serve(socket, server -> server.processor(asCaller).transportFactory(Generation.transportFactory()));
  }

  int serveFramedAndCompact(ServerSocket socket) throws Exception {
    return serve(
        socket,
        server ->
            server
                .processor(new Processor<>(handler))
                .transportFactory(Generation.framedTransportFactory())
                .protocolFactory(new TCompactProtocol.Factory()));
  }

  int serveKerberos(ServerSocket socket, String protection) throws Exception {
    HiveConf kerberosConf = new HiveConf(conf);
    kerberosConf.set("hadoop.rpc.protection", protection);
    return serve(socket, Generation.kerberos(kerberosConf, asCaller));
  }

  static int serve(ServerSocket socket, Consumer<TThreadPoolServer.Args> configure) throws Exception {
    TThreadPoolServer.Args server = new TThreadPoolServer.Args(new TServerSocket(socket));
    configure.accept(server);
    new Thread(new TThreadPoolServer(server)::serve, "metastore").start();
    return socket.getLocalPort();
  }
}
