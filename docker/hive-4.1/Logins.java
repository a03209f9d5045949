import com.google.gson.JsonObject;
import com.nimbusds.jose.JWSAlgorithm;
import com.nimbusds.jose.JWSHeader;
import com.nimbusds.jose.crypto.RSASSASigner;
import com.nimbusds.jose.jwk.JWKSet;
import com.nimbusds.jose.jwk.RSAKey;
import com.nimbusds.jose.jwk.gen.RSAKeyGenerator;
import com.nimbusds.jwt.JWTClaimsSet;
import com.nimbusds.jwt.SignedJWT;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.hive.common.ZKDeRegisterWatcher;
import org.apache.hadoop.hive.common.ZooKeeperHiveHelper;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.MetaStorePlainSaslHelper;
import org.apache.hadoop.hive.metastore.ServletSecurity;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore.Processor;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.server.TServlet;
import org.apache.thrift.transport.TTransportFactory;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;
import org.eclipse.jetty.util.ssl.SslContextFactory;

/**
 * The ways to reach a Metastore that only Hive 4 has. A request's "server" is one of these:
 *
 * <pre>
 * password    takes the user etl with the password plain-secret
 * http        takes the user that a header names
 * https-jwt   takes the JSON Web Token of etl, which it writes to the file jwt
 * registered  is a plain Metastore, which registers itself in the ZooKeeper at the request's "quorum"
 * </pre>
 */
final class Logins {
  private Logins() {}

  static int start(Metastore metastore, ServerSocket socket, JsonObject request) throws Exception {
    HiveConf conf = new HiveConf(metastore.conf);
    String server = request.get("server").getAsString();
    switch (server) {
      case "password":
        conf.set("metastore.authentication.config.username", "etl");
        conf.set("metastore.authentication.config.password", "plain-secret");
        TTransportFactory transports = MetaStorePlainSaslHelper.getPlainTransportFactory("CONFIG", conf);
        return Metastore.serve(socket, args -> args.transportFactory(transports).processor(new Processor<>(metastore.handler)));
      case "http":
      case "https-jwt":
        socket.close();
        return serveHttp(metastore, conf, server.equals("https-jwt"));
      case "registered":
        conf.set("metastore.thrift.uris", request.get("quorum").getAsString());
        // Hive's launcher does not have this default of HiveConf's.
        conf.unset("hive.zookeeper.namespace");
        String address = "localhost:" + metastore.servePlain(socket);
        ZooKeeperHiveHelper zooKeeper = MetastoreConf.getZKConfig(conf);
        zooKeeper.addServerInstanceToZooKeeper(address, address, null, new ZKDeRegisterWatcher(zooKeeper));
        return socket.getLocalPort();
      default:
        throw new IllegalArgumentException("unknown server " + server);
    }
  }

  /** Hive's own launcher binds every interface, so its servlet is served from here. */
  private static int serveHttp(Metastore metastore, HiveConf conf, boolean hasJwt) throws Exception {
    Server jetty = new Server();
    SslContextFactory.Server tls = null;
    if (hasJwt) {
      conf.set("metastore.authentication.jwt.jwks.url", issueJwt().toUri().toString());
      tls = new SslContextFactory.Server();
      tls.setSslContext(Servers.tls());
    }
    ServerConnector connector = new ServerConnector(jetty, tls);
    connector.setHost("127.0.0.1");
    jetty.addConnector(connector);
    ServletSecurity security = new ServletSecurity(hasJwt ? ServletSecurity.AuthType.JWT : ServletSecurity.AuthType.SIMPLE, conf);
    TServlet calls = new TServlet(new Processor<>(metastore.handler), new TBinaryProtocol.Factory());
    ServletContextHandler context = new ServletContextHandler();
    context.addServlet(new ServletHolder(security.proxy(calls)), "/metastore/*");
    jetty.setHandler(context);
    jetty.start();
    return connector.getLocalPort();
  }

  /** Writes a token, and returns the file of the public key that verifies it. */
  private static Path issueJwt() throws Exception {
    RSAKey key = new RSAKeyGenerator(2048).keyID("key").generate();
    JWSHeader header = new JWSHeader.Builder(JWSAlgorithm.RS256).keyID("key").build();
    SignedJWT token = new SignedJWT(header, new JWTClaimsSet.Builder().subject("etl").build());
    token.sign(new RSASSASigner(key));
    Path directory = Path.of(System.getProperty("judge.dir"));
    Files.writeString(directory.resolve("jwt"), token.serialize());
    return Files.writeString(directory.resolve("jwks.json"), new JWKSet(key.toPublicJWK()).toString());
  }
}
