import com.google.gson.JsonObject;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.security.KeyStore;
import java.util.Collections;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import org.apache.derby.drda.NetworkServerControl;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/** The servers that a test asks for. Each method that starts one gives its port. */
final class Servers {
  private static final String PASSWORD = "store-secret";

  private final Metastore metastore;
  final String metastoreUri;
  private Child child;

  Servers(Metastore metastore) throws Exception {
    this.metastore = metastore;
    metastoreUri = "thrift://127.0.0.1:" + metastore.servePlain(Metastore.listen());
  }

  int start(JsonObject request) throws Exception {
    ServerSocket socket = request.has("tls") ? listenWithTls() : Metastore.listen();
    String server = request.get("server").getAsString();
    switch (server) {
      case "plain":
        return metastore.servePlain(socket);
      case "framed-compact":
        return metastore.serveFramedAndCompact(socket);
      case "kerberos":
        return metastore.serveKerberos(socket, request.get("protection").getAsString());
      case "second-metastore":
        socket.close();
        new NetworkServerControl(socket.getInetAddress(), socket.getLocalPort()).start(null);
        String url = "jdbc:derby://127.0.0.1:" + socket.getLocalPort() + "/memory:metastore";
        return startChild("Metastore", "DATABASE_URL", url);
      case "hiveserver2":
        socket.close();
        request.addProperty("metastore", metastoreUri);
        return startChild("Server2", "REQUEST", request.toString());
      case "zookeeper":
        socket.close();
        File data = new File("zookeeper" + socket.getLocalPort());
        ServerCnxnFactory zooKeeper = ServerCnxnFactory.createFactory(new InetSocketAddress("127.0.0.1", 0), 100);
        zooKeeper.startup(new ZooKeeperServer(data, data, 2000));
        return zooKeeper.getLocalPort();
      default:
        return Generation.startServer(metastore, socket, request);
    }
  }

  private int startChild(String main, String variable, String value) throws IOException {
    child = new Child(main, Collections.singletonMap(variable, value));
    return Integer.parseInt(child.await());
  }

  void killChild() throws InterruptedException {
    child.kill();
  }

  /** Listens with a certificate for localhost, which each store named trust has, and other.jks does not. */
  private static ServerSocket listenWithTls() throws Exception {
    return tls().getServerSocketFactory().createServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
  }

  static SSLContext tls() throws Exception {
    KeyStore keys = keyPair("server");
    trust(keys, "trust", "jks");
    trust(keys, "trust", "jceks");
    trust(keys, "trust", "pkcs12");
    trust(keyPair("stranger"), "other", "jks");
    KeyManagerFactory managers = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
    managers.init(keys, PASSWORD.toCharArray());
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(managers.getKeyManagers(), null, null);
    return context;
  }

  static KeyStore keyPair(String name) throws Exception {
    File file = new File(name + ".jks");
    String command = "keytool -genkeypair -keyalg RSA -keysize 2048 -alias key -ext san=dns:localhost -storetype jks";
    String flags = String.format(" -dname CN=%s -keystore %s -storepass %s -keypass %3$s", name, file, PASSWORD);
    if (!file.exists() && new ProcessBuilder((command + flags).split(" ")).inheritIO().start().waitFor() != 0) {
      throw new IOException("keytool failed");
    }
    KeyStore keys = KeyStore.getInstance("jks");
    try (InputStream input = new FileInputStream(file)) {
      keys.load(input, PASSWORD.toCharArray());
    }
    return keys;
  }

  static void trust(KeyStore keys, String name, String type) throws Exception {
    KeyStore store = KeyStore.getInstance(type);
    store.load(null, null);
    store.setCertificateEntry("server", keys.getCertificate("key"));
    try (OutputStream output = new FileOutputStream(new File(System.getProperty("judge.dir"), name + "." + type))) {
      store.store(output, PASSWORD.toCharArray());
    }
  }
}
