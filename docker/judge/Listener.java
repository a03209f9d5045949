import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.MetaStoreEventListener;
import org.apache.hadoop.hive.metastore.events.InsertEvent;

/** Keeps the files that the Metastore's events have named, as replication would. */
public final class Listener extends MetaStoreEventListener {
  static final Queue<String> FILES = new ConcurrentLinkedQueue<>();
  static final Map<String, String> CHECKSUMS = new ConcurrentHashMap<>();

  public Listener(Configuration conf) {
    super(conf);
  }

  @Override
  public void onInsert(InsertEvent event) {
    add(event.getFiles(), event.getFileChecksums());
  }

  static void add(List<String> files, List<String> checksums) {
    FILES.addAll(files);
    for (int i = 0; checksums != null && i < checksums.size(); i++) {
      CHECKSUMS.put(files.get(i), checksums.get(i));
    }
  }
}
