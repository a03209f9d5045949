import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import javax.security.sasl.AuthenticationException;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hive.service.Service;
import org.apache.hive.service.auth.HiveAuthFactory;
import org.apache.hive.service.auth.PasswdAuthenticationProvider;
import org.apache.hive.service.cli.CLIService;
import org.apache.hive.service.cli.thrift.ThriftCLIService;
import org.apache.hive.service.cli.thrift.ThriftHttpCLIService;
import org.apache.hive.service.cli.thrift.ThriftHttpServlet;
import org.apache.hive.service.rpc.thrift.TCLIService;
import org.apache.hive.service.server.HiveServer2;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

/**
 * HiveServer2 on a loopback port. It asks for Kerberos if Hadoop has that on. The variable REQUEST is JSON with these:
 *
 * <pre>
 * metastore  the Metastore's URI
 * http       if present, the server takes HTTP at the path cliservice
 * password   if present, the server takes only the user etl with this password
 * quorum     if present, the ZooKeeper in which the server registers
 * tokens     if present, the file to which it writes a delegation token of etl
 * </pre>
 */
public final class Server2 extends HiveServer2 {
  private static final JsonObject REQUEST = new JsonParser().parse(System.getenv("REQUEST")).getAsJsonObject();

  public static void main(String[] args) {
    try {
      serve();
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
  }

  private static void serve() throws Exception {
    ServerSocket free = Metastore.listen();
    free.close();
    // The servlet reads a configuration of its own, which only a system property reaches.
    System.setProperty("hive.server2.custom.authentication.class", Passwords.class.getName());
    HiveConf conf = Judge.configuration();
    conf.set("hive.metastore.uris", REQUEST.get("metastore").getAsString());
    conf.set("hive.server2.transport.mode", REQUEST.has("http") ? "http" : "binary");
    conf.set("hive.server2.thrift.bind.host", "localhost");
    conf.setInt("hive.server2.thrift.port", free.getLocalPort());
    conf.setInt("hive.server2.thrift.http.port", free.getLocalPort());
    conf.setInt("hive.server2.webui.port", 0);
    conf.set("hive.server2.enable.doAs", "false");
    conf.set("hive.server2.logging.operation.enabled", "false");
    conf.set("hive.server2.materializedviews.registry.impl", "DUMMY");
    conf.set("hive.notification.event.poll.interval", "0s");
    if (UserGroupInformation.isSecurityEnabled()) {
      conf.set("hive.server2.authentication", "KERBEROS");
      conf.set("hive.server2.authentication.kerberos.principal", conf.get("hive.metastore.kerberos.principal"));
      conf.set("hive.server2.authentication.kerberos.keytab", conf.get("hive.metastore.kerberos.keytab.file"));
    } else if (REQUEST.has("password")) {
      conf.set("hive.server2.authentication", "CUSTOM");
    }
    if (REQUEST.has("quorum")) {
      conf.set("hive.server2.support.dynamic.service.discovery", "true");
      conf.set("hive.zookeeper.quorum", REQUEST.get("quorum").getAsString());
    }
    Server2 server = new Server2();
    server.init(conf);
    server.start();
    while (!accepts(free.getLocalPort())) {
      Thread.sleep(100);
    }
    if (REQUEST.has("tokens")) {
      writeToken(REQUEST.get("tokens").getAsString());
    }
    System.out.println("ready " + free.getLocalPort());
    // The parent process reads no more of standard output, so later output goes to standard error.
    System.setOut(System.err);
  }

  @Override
  protected synchronized void addService(Service service) {
    if (service instanceof ThriftHttpCLIService) {
      service = new LoopbackHttp((CLIService) getServices().iterator().next());
      try {
        field(HiveServer2.class, "thriftCLIService").set(this, service);
      } catch (ReflectiveOperationException e) {
        throw new IllegalStateException(e);
      }
    }
    super.addService(service);
  }

  private static Field field(Class<?> type, String name) throws NoSuchFieldException {
    Field field = type.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  private static void writeToken(String file) throws Exception {
    HiveAuthFactory logins = (HiveAuthFactory) field(ThriftCLIService.class, "hiveAuthFactory").get(null);
    Token<?> token = new Token<>();
    token.decodeFromUrlString(logins.getDelegationToken("etl", "hive", "127.0.0.1"));
    Credentials credentials = new Credentials();
    credentials.addToken(new Text("hive"), token);
    Tokens.write(credentials, file);
  }

  private static boolean accepts(int port) {
    try (Socket socket = new Socket("127.0.0.1", port)) {
      return true;
    } catch (IOException refused) {
      return false;
    }
  }

  /** Hive's own HTTP service binds every interface, so its servlet is served from here. */
  private static final class LoopbackHttp extends ThriftHttpCLIService {
    LoopbackHttp(CLIService service) {
      super(service, () -> {});
    }

    @Override
    protected void initServer() {
      try {
        hiveAuthFactory = new HiveAuthFactory(hiveConf);
        ThriftHttpServlet servlet =
            new ThriftHttpServlet(
                new TCLIService.Processor<TCLIService.Iface>(this),
                new TBinaryProtocol.Factory(),
                hiveConf.get("hive.server2.authentication"),
                UserGroupInformation.getLoginUser(),
                cliService.getHttpUGI(),
                hiveAuthFactory);
        ServletContextHandler context = new ServletContextHandler(ServletContextHandler.SESSIONS);
        context.addServlet(new ServletHolder(servlet), "/cliservice/*");
        server = new org.eclipse.jetty.server.Server(new InetSocketAddress("127.0.0.1", portNum));
        server.setHandler(context);
        server.start();
      } catch (Exception e) {
        throw new IllegalStateException(e);
      }
    }
  }

  /** Takes the request's password. */
  public static final class Passwords implements PasswdAuthenticationProvider {
    @Override
    public void Authenticate(String user, String password) throws AuthenticationException {
      if (!user.equals("etl") || !password.equals(REQUEST.get("password").getAsString())) {
        throw new AuthenticationException("the password is wrong");
      }
    }
  }
}
