import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/**
 * Real HDFS in one JVM, from this generation's Hadoop jars: two NameNodes that share their edits, and a DataNode. The
 * test run writes its configuration. Each line sent to the port that it prints stops the active NameNode, makes the
 * other one active, and starts the first again as the standby.
 */
public final class Hdfs {
  private Hdfs() {}

  public static void main(String[] args) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    // The servers insist on their web pages, which no jar has.
    for (String pages : new String[] {"hdfs", "datanode", "static"}) {
      new File("../conf/webapps", pages).mkdirs();
    }
    NameNode.format(configuration(0));
    FileUtils.copyDirectory(new File("name0"), new File("name1"));
    NameNode[] nodes = {start(0), start(1)};
    activate(nodes[0]);
    DataNode data = DataNode.createDataNode(new String[0], new HdfsConfiguration());
    while (!data.isDatanodeFullyStarted()) {
      Thread.sleep(50);
    }
    FileSystem files = FileSystem.get(new HdfsConfiguration());
    for (String[] directory : new String[][] {{"/tmp", "777"}, {"/warehouse", "770"}}) {
      files.mkdirs(new Path(directory[0]));
      files.setPermission(new Path(directory[0]), new FsPermission(directory[1]));
      files.setOwner(new Path(directory[0]), "hive", "users");
    }

    ServerSocket control = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
    System.out.println("hdfs ready " + control.getLocalPort());
    for (int active = 0; ; active = 1 - active) {
      try (Socket client = control.accept()) {
        new BufferedReader(new InputStreamReader(client.getInputStream())).readLine();
        nodes[active].stop();
        activate(nodes[1 - active]);
        nodes[active] = start(active);
      }
    }
  }

  private static Configuration configuration(int node) {
    Configuration conf = new HdfsConfiguration();
    conf.set("dfs.ha.namenode.id", "n" + node);
    conf.set("dfs.namenode.name.dir", new File("name" + node).toURI().toString());
    return conf;
  }

  private static NameNode start(int node) throws Exception {
    return NameNode.createNameNode(new String[0], configuration(node));
  }

  private static void activate(NameNode node) throws Exception {
    node.getRpcServer().transitionToActive(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER));
  }
}
