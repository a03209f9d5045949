import java.sql.Connection;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.TransactionalMetaStoreEventListener;
import org.apache.hadoop.hive.metastore.events.AcidWriteEvent;
import org.apache.hadoop.hive.metastore.tools.SQLGenerator;

/** Hive 4 has events of their own for transactional tables. */
public final class AcidListener extends TransactionalMetaStoreEventListener {
  public AcidListener(Configuration conf) {
    super(conf);
  }

  @Override
  public void onAcidWrite(AcidWriteEvent event, Connection database, SQLGenerator dialect) {
    Listener.add(event.getFiles(), event.getChecksums());
  }
}
