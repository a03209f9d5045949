import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.Uuid;

/** Starts Kafka with the server.properties of the working directory, and fills the topics of Samples. */
public final class Broker {
  public static void main(String[] arguments) throws Exception {
    String[] format = {
      "format", "--config", "server.properties", "--cluster-id=" + Uuid.randomUuid(),
      "--add-scram", "SCRAM-SHA-256=[name=etl,password=secret]"
    };
    kafka.tools.StorageTool.execute(format, System.err);
    Thread server = new Thread(() -> kafka.Kafka.main(new String[] {"server.properties"}));
    server.setDaemon(true);
    server.start();
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
      admin.describeCluster().nodes().get();
    }
    Samples.produce(arguments[0]);
    System.out.println("kafka ready");
    server.join();
  }
}
