import java.net.ServerSocket;
import org.apache.hadoop.hive.conf.HiveConf;

/** Real Hive in one JVM, on two loopback ports: its Metastore, and sessions for the tests. */
public final class Judge {
  private Judge() {}

  public static void main(String[] args) throws Exception {
    HiveConf conf = configuration();
    Generation.createSchema(conf);
    Servers servers = new Servers(new Metastore(conf));
    ServerSocket control = Metastore.listen();
    System.out.println("judge ready " + servers.metastoreUri.split(":")[2] + " " + control.getLocalPort());
    while (true) {
      new Thread(new Session(control.accept(), servers)).start();
    }
  }

  static HiveConf configuration() {
    HiveConf conf = new HiveConf();
    Generation.configure(conf);
    return conf;
  }

  /** Has later queries run on Tez in local mode, if this is the judge for that. */
  static void chooseEngine(HiveConf conf) {
    if (!Boolean.getBoolean("judge.tez")) {
      return;
    }
    conf.set("hive.execution.engine", "tez");
    conf.set("hive.user.install.directory", System.getProperty("judge.dir") + "/hive/install");
    conf.set("hive.tez.container.size", "256");
    conf.set("hive.compactor.crud.query.based", "true");
    conf.set("tez.local.mode", "true");
    conf.set("tez.local.mode.without.network", "true");
    conf.set("tez.ignore.lib.uris", "true");
    conf.set("tez.am.tez-ui.webservice.enable", "false");
    conf.set("tez.runtime.optimize.local.fetch", "true");
    conf.set("tez.task.scale.memory.enabled", "false");
    conf.set("tez.runtime.io.sort.mb", "8");
    conf.set("tez.runtime.unordered.output.buffer.size-mb", "8");
    conf.set("tez.am.sleep.time.before.exit.millis", "0");
    conf.set("tez.dag.status.pollinterval-ms", "20");
    conf.set("tez.dag.recovery.enabled", "false");
  }
}
