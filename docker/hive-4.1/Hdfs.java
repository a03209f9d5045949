import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Map;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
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
 * encrypt PATH       makes an empty directory an encryption zone
 * </pre>
 */
public final class Hdfs {
  private static final String KEY = "zone-key";
  private static final String POLICY = "XOR-2-1-1024k";
  private static final StateChangeRequestInfo BY_USER = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);

  private Hdfs() {}

  public static void main(String[] args) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    // The servers insist on their web pages, which no jar has.
    for (String pages : new String[] {"hdfs", "datanode", "static"}) {
      new File("../conf/webapps", pages).mkdirs();
    }
    Configuration conf = new HdfsConfiguration();
    KeyProvider keys = KMSUtil.createKeyProvider(conf, "hadoop.security.key.provider.path");
    keys.createKey(KEY, KeyProvider.options(conf));
    keys.flush();
    NameNode.format(NameNodeProcess.configuration(0));
    FileUtils.copyDirectory(NameNodeProcess.directory(0), NameNodeProcess.directory(1));
    Child[] nodes = {new Child("NameNodeProcess", Map.of("NODE", "0")), new Child("NameNodeProcess", Map.of("NODE", "1"))};
    nodes[1].await();
    nodes[0].await();
    activate(nodes[0]);
    startDataNode(0);
    DistributedFileSystem files = (DistributedFileSystem) FileSystem.get(conf);
    for (String[] directory : new String[][] {{"/tmp", "777"}, {"/warehouse", "770"}}) {
      files.mkdirs(new Path(directory[0]));
      files.setPermission(new Path(directory[0]), new FsPermission(directory[1]));
      files.setOwner(new Path(directory[0]), "hive", "users");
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
            startDataNode(1);
            startDataNode(2);
            files.enableErasureCodingPolicy(POLICY);
            files.setErasureCodingPolicy(new Path(words[1]), POLICY);
          }
          case "encrypt" -> files.createEncryptionZone(new Path(words[1]), KEY);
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

  private static void startDataNode(int number) throws Exception {
    Configuration conf = new HdfsConfiguration();
    conf.set("dfs.datanode.data.dir", new File("data" + number).toURI().toString());
    DataNode node = DataNode.createDataNode(new String[0], conf);
    while (!node.isDatanodeFullyStarted()) {
      Thread.sleep(50);
    }
  }
}
