import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.gson.JsonPrimitive;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TimeZone;
import org.apache.hadoop.fs.FileChecksum;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.api.FieldSchema;
import org.apache.hadoop.hive.metastore.api.ShowCompactRequest;
import org.apache.hadoop.hive.metastore.txn.TxnStore;
import org.apache.hadoop.hive.metastore.txn.TxnUtils;
import org.apache.hadoop.hive.ql.Driver;
import org.apache.hadoop.hive.ql.session.SessionState;
import org.apache.hadoop.security.alias.CredentialProvider;
import org.apache.hadoop.security.alias.CredentialProviderFactory;
import org.apache.hadoop.util.StringUtils;

/**
 * One Hive session. Each request and each reply is a line of JSON:
 *
 * <pre>
 * {"op": "sql", "sql": "...", "settings": {...}}  gives {"columns": [...], "rows": [[...], ...]}
 * {"op": "worker"}                                runs Hive's compactor until its queue is empty
 * {"op": "cleaner"}                               runs Hive's cleaner once
 * {"op": "housekeeping"}                          drops the aborted transactions that have no record of a write left
 * {"op": "candidates"}                            gives {"names": [...]}: the partitions that the initiator looks at
 * {"op": "events"}                                gives {"names": [...]}: the files that events have named
 * {"op": "checksums"}                             gives the checksum that events have had for each file
 * {"op": "checksum", "path": "..."}               gives {"names": [...]}: the checksum that Hive's events give that file
 * {"op": "credential", "provider": "...", "alias": "...", "secret": "..."}
 *                                                 stores a secret, as `hadoop credential create` does
 * {"op": "list", "path": "..."}                   gives each name in a directory, with its mode, owner and group
 * {"op": "zone", "zone": "PST"}                   sets the JVM's time zone
 * {"op": "start", "server": "..."}                starts one of {@link Servers}, and gives {"port": ...}
 * {"op": "kill"}                                  kills the last server that was started as a child process
 * {"op": "stream", "database": "...", "table": "...", "columns": [...], "steps": [...]}
 *                                                 streams; a step is begin, commit, abort, close, or a record. With
 *                                                 Kerberos it needs the URI of such a Metastore, as "metastore"
 * </pre>
 *
 * A failure gives {"error": "..."}.
 */
final class Session implements Runnable {
  /** Local MapReduce jobs share static state, so one runs at a time. */
  private static final Object JOBS = new Object();

  private final Socket socket;
  private final Servers servers;
  private HiveConf conf;
  private Stream stream;

  Session(Socket socket, Servers servers) {
    this.socket = socket;
    this.servers = servers;
  }

  @Override
  public void run() {
    try (Socket client = socket) {
      conf = Judge.configuration();
      conf.set("hive.metastore.uris", servers.metastoreUri);
      SessionState state = SessionState.start(conf);
      // A session that starts on Tez starts an application at once, even if it runs no query.
      Judge.chooseEngine(conf);
      BufferedReader in = new BufferedReader(new InputStreamReader(client.getInputStream(), StandardCharsets.UTF_8));
      OutputStream out = client.getOutputStream();
      for (String line = in.readLine(); line != null; line = in.readLine()) {
        out.write((reply(line) + "\n").getBytes(StandardCharsets.UTF_8));
      }
      state.close();
    } catch (Exception e) {
      e.printStackTrace();
    }
  }

  private JsonObject reply(String line) {
    System.err.println("request: " + line.substring(0, Math.min(line.length(), 400)));
    try {
      synchronized (JOBS) {
        return handle(new JsonParser().parse(line).getAsJsonObject());
      }
    } catch (Throwable e) {
      e.printStackTrace();
      JsonObject failure = new JsonObject();
      failure.addProperty("error", e.toString());
      return failure;
    }
  }

  private JsonObject handle(JsonObject request) throws Exception {
    String op = request.get("op").getAsString();
    switch (op) {
      case "sql":
        return withSettings(request.getAsJsonObject("settings"), request.get("sql").getAsString());
      case "worker":
        drainCompactionQueue();
        return new JsonObject();
      case "cleaner":
        Generation.runCleaner(conf);
        return new JsonObject();
      case "housekeeping":
        Generation.forgetEmptyTransactions(TxnUtils.getTxnStore(conf));
        return new JsonObject();
      case "candidates":
        List<String> candidates = new ArrayList<>();
        Generation.listCandidates(TxnUtils.getTxnStore(conf), candidates::add);
        return names(candidates);
      case "events":
        return names(Listener.FILES);
      case "checksums":
        JsonObject checksums = new JsonObject();
        Listener.CHECKSUMS.forEach(checksums::addProperty);
        return checksums;
      case "checksum":
        Path file = new Path(request.get("path").getAsString());
        FileChecksum checksum = file.getFileSystem(conf).getFileChecksum(file);
        return names(Collections.singleton(StringUtils.byteToHexString(checksum.getBytes(), 0, checksum.getLength())));
      case "credential":
        storeCredential(request);
        return new JsonObject();
      case "list":
        return list(new Path(request.get("path").getAsString()));
      case "zone":
        TimeZone.setDefault(TimeZone.getTimeZone(request.get("zone").getAsString()));
        return new JsonObject();
      case "start":
        JsonObject started = new JsonObject();
        started.addProperty("port", servers.start(request));
        return started;
      case "kill":
        servers.killChild();
        return new JsonObject();
      case "stream":
        stream(request);
        return new JsonObject();
      default:
        throw new IllegalArgumentException("unknown op " + op);
    }
  }

  private JsonObject withSettings(JsonObject settings, String sql) throws Exception {
    HiveConf before = new HiveConf(conf);
    try {
      for (Map.Entry<String, JsonElement> setting : settings.entrySet()) {
        conf.set(setting.getKey(), setting.getValue().getAsString());
      }
      return execute(sql);
    } finally {
      for (Map.Entry<String, JsonElement> setting : settings.entrySet()) {
        String old = before.get(setting.getKey());
        if (old == null) {
          conf.unset(setting.getKey());
        } else {
          conf.set(setting.getKey(), old);
        }
      }
    }
  }

  private JsonObject execute(String sql) throws Exception {
    Driver driver = Generation.driver(conf);
    try {
      Generation.run(driver, sql);
      JsonArray columns = new JsonArray();
      if (driver.getSchema() != null && driver.getSchema().isSetFieldSchemas()) {
        for (FieldSchema column : driver.getSchema().getFieldSchemas()) {
          columns.add(new JsonPrimitive(column.getName()));
        }
      }
      JsonArray rows = new JsonArray();
      List<Object> page = new ArrayList<>();
      while (driver.getResults(page)) {
        // EXPLAIN gives lines of text.
        page.forEach(row -> rows.add(row instanceof String ? new JsonPrimitive((String) row) : (JsonElement) row));
        page.clear();
      }
      JsonObject result = new JsonObject();
      result.add("columns", columns);
      result.add("rows", rows);
      return result;
    } finally {
      driver.close();
      driver.destroy();
    }
  }

  private static JsonObject names(Iterable<String> all) {
    JsonArray names = new JsonArray();
    all.forEach(name -> names.add(new JsonPrimitive(name)));
    JsonObject result = new JsonObject();
    result.add("names", names);
    return result;
  }

  private JsonObject list(Path directory) throws Exception {
    JsonObject entries = new JsonObject();
    for (FileStatus entry : directory.getFileSystem(conf).listStatus(directory)) {
      entries.addProperty(
          entry.getPath().getName(), entry.getPermission() + " " + entry.getOwner() + " " + entry.getGroup());
    }
    return entries;
  }

  private void storeCredential(JsonObject request) throws Exception {
    HiveConf withStore = new HiveConf(conf);
    withStore.set(CredentialProviderFactory.CREDENTIAL_PROVIDER_PATH, request.get("provider").getAsString());
    CredentialProvider store = CredentialProviderFactory.getProviders(withStore).get(0);
    store.createCredentialEntry(request.get("alias").getAsString(), request.get("secret").getAsString().toCharArray());
    store.flush();
  }

  private void stream(JsonObject request) throws Exception {
    if (stream == null) {
      List<String> columns = new ArrayList<>();
      request.getAsJsonArray("columns").forEach(column -> columns.add(column.getAsString()));
      String database = request.get("database").getAsString();
      // Hadoop's usual local file system holds back what it has not checksummed yet, even on a flush.
      HiveConf unbuffered = new HiveConf(conf);
      unbuffered.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
      unbuffered.set("fs.file.impl.disable.cache", "true");
      if (request.has("metastore")) {
        unbuffered.set("hive.metastore.uris", request.get("metastore").getAsString());
      }
      stream = Generation.stream(unbuffered, database, request.get("table").getAsString(), columns);
    }
    for (JsonElement step : request.getAsJsonArray("steps")) {
      stream.step(step.getAsString());
      if (step.getAsString().equals("close")) {
        stream = null;
      }
    }
  }

  private void drainCompactionQueue() throws Exception {
    TxnStore store = TxnUtils.getTxnStore(conf);
    long queued =
        store.showCompact(new ShowCompactRequest()).getCompacts().stream()
            .filter(entry -> entry.getState().equals("initiated"))
            .count();
    for (long i = 0; i < queued; i++) {
      Generation.runWorker(conf);
    }
  }
}
