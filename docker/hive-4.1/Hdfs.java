import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.lang.reflect.Constructor;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.crypto.key.kms.server.KMSConfiguration;
import org.apache.hadoop.crypto.key.kms.server.KMSWebServer;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.hdfs.tools.NNHAServiceTarget;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.util.KMSUtil;

/**
 * Real HDFS from this generation's Hadoop jars: two NameNode processes that share their edits, and DataNodes in this
 * JVM. The test run writes its configuration. The port that it prints takes one line, and answers "done":
 *
 * <pre>
 * failover           kills the active NameNode and makes the other one active. It can be asked once
 * observer           makes the standby an Observer that has every edit so far, and gets no later one for two minutes
 * standby            makes it the standby again
 * erasure-code PATH  sets a policy on a directory, with DataNodes enough for it
 * encrypt PATH       makes an empty directory an encryption zone, whose key is in a KMS
 * stop-data-node     starts four DataNodes in all, and stops the last, which has no block yet
 * start-data-node    starts that one again
 * </pre>
 */
public final class Hdfs {
  private static final String KEY = "zone-key";
  private static final String POLICY = "XOR-2-1-1024k";
  private static final StateChangeRequestInfo BY_USER = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);
  private static final List<DataNode> DATA_NODES = new ArrayList<>();
  private static KMSWebServer kms;

  private Hdfs() {}

  public static void main(String[] args) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    // The servers insist on their web pages, which no jar has.
    for (String pages : new String[] {"hdfs", "datanode", "static"}) {
      new File("../conf/webapps", pages).mkdirs();
    }
    Configuration conf = new HdfsConfiguration();
    if (conf.get("dfs.http.policy").equals("HTTPS_ONLY")) {
      Servers.trust(Servers.keyPair("web"), "web-trust", "jks");
    }
    NameNode.format(NameNodeProcess.configuration(0));
    FileUtils.copyDirectory(NameNodeProcess.directory(0), NameNodeProcess.directory(1));
    Child[] nodes = {new Child("NameNodeProcess", Map.of("NODE", "0")), new Child("NameNodeProcess", Map.of("NODE", "1"))};
    nodes[1].await();
    nodes[0].await();
    activate(nodes[0]);
    startDataNodes(1);
    DistributedFileSystem files = (DistributedFileSystem) FileSystem.get(conf);
    for (String[] directory : new String[][] {{"/tmp", "777"}, {"/warehouse", "770"}}) {
      files.mkdirs(new Path(directory[0]));
      files.setPermission(new Path(directory[0]), new FsPermission(directory[1]));
      files.setOwner(new Path(directory[0]), "hive", "users");
    }

    if (conf.get("hadoop.security.authentication").equals("kerberos")) {
      // Each of Hive's jobs then asks the KMS for a token.
      startKms(conf);
    }

    ServerSocket control = Metastore.listen();
    System.out.println("hdfs ready " + control.getLocalPort());
    while (true) {
      try (Socket client = control.accept()) {
        String[] words = new BufferedReader(new InputStreamReader(client.getInputStream())).readLine().split(" ");
        switch (words[0]) {
          case "failover" -> {
            nodes[0].kill();
            activate(nodes[1]);
          }
          case "observer" -> {
            files.rollEdits();
            // The standby looks for finished segments of the edit log every two seconds.
            Thread.sleep(2500);
            standby(conf).transitionToObserver(BY_USER);
          }
          case "standby" -> standby(conf).transitionToStandby(BY_USER);
          case "erasure-code" -> {
            startDataNodes(3);
            files.enableErasureCodingPolicy(POLICY);
            files.setErasureCodingPolicy(new Path(words[1]), POLICY);
          }
          case "encrypt" -> {
            startKms(conf);
            files.createEncryptionZone(new Path(words[1]), KEY);
          }
          case "stop-data-node" -> {
            startDataNodes(4);
            DATA_NODES.remove(3).shutdown();
          }
          case "start-data-node" -> startDataNodes(4);
          default -> throw new IllegalArgumentException("unknown request " + words[0]);
        }
        client.getOutputStream().write("done".getBytes());
      } catch (Exception e) {
        e.printStackTrace();
      }
    }
  }

  private static HAServiceProtocol standby(Configuration conf) throws Exception {
    return new NNHAServiceTarget(conf, "cluster", "n1").getProxy(conf, 30_000);
  }

  private static void activate(Child node) throws Exception {
    node.sendLine();
    node.await();
  }

  private static void startDataNodes(int count) throws Exception {
    while (DATA_NODES.size() < count) {
      Configuration conf = new HdfsConfiguration();
      conf.set("dfs.datanode.data.dir", new File("data" + DATA_NODES.size()).toURI().toString());
      DataNode node = DataNode.createDataNode(new String[0], conf);
      while (!node.isDatanodeFullyStarted()) {
        Thread.sleep(50);
      }
      DATA_NODES.add(node);
    }
    // The NameNode chooses a DataNode only after its first heartbeat.
    Thread.sleep(count > 1 ? 2000 : 0);
  }

  /** Starts Hadoop's KMS on first use, with the zones' key. */
  private static void startKms(Configuration conf) throws Exception {
    if (kms != null) {
      return;
    }
    System.setProperty("kms.config.dir", new File("../conf").getCanonicalPath());
    Constructor<KMSWebServer> create = KMSWebServer.class.getDeclaredConstructor(Configuration.class, Configuration.class);
    create.setAccessible(true);
    kms = create.newInstance(KMSConfiguration.getKMSConf(), new Configuration(false));
    kms.start();
    KMSUtil.createKeyProvider(conf, "hadoop.security.key.provider.path").createKey(KEY, KeyProvider.options(conf));
  }
}
