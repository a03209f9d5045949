import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.lang.reflect.Field;
import java.security.PrivilegedExceptionAction;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.security.MetastoreDelegationTokenManager;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;

/** The delegation tokens of the Metastores that ask for Kerberos. */
final class Tokens {
  private static MetastoreDelegationTokenManager manager;

  private Tokens() {}

  static synchronized MetastoreDelegationTokenManager manager(HiveConf conf) throws Exception {
    if (manager == null) {
      manager = new MetastoreDelegationTokenManager();
      manager.startDelegationTokenSecretManager(conf, null);
      // Hive's launcher sets this field, from which the Metastore's handler issues tokens.
      Field field = HiveMetaStore.class.getDeclaredField("delegationTokenManager");
      field.setAccessible(true);
      field.set(null, manager);
    }
    return manager;
  }

  /** Writes a file with a user's tokens for the Metastore and for HDFS, as Oozie does for a job. */
  static void writeFile(HiveConf conf, String user, String file) throws Exception {
    Credentials credentials = new Credentials();
    Token<?> token = new Token<>();
    token.decodeFromUrlString(manager(conf).getSecretManager().getDelegationToken(user, "hive"));
    credentials.addToken(new Text("HCat Token"), token);
    PrivilegedExceptionAction<?> fetch = () -> FileSystem.get(conf).addDelegationTokens("hive", credentials);
    UserGroupInformation.createProxyUser(user, UserGroupInformation.getLoginUser()).doAs(fetch);
    write(credentials, file);
  }

  static void write(Credentials credentials, String file) throws Exception {
    try (DataOutputStream output = new DataOutputStream(new FileOutputStream(file))) {
      credentials.writeTokenStorageToStream(output);
    }
  }
}
