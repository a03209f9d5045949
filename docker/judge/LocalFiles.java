import java.io.IOException;
import java.nio.file.Files;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hive.ql.io.ProxyLocalFileSystem;

/**
 * Hive's local file system, which sets a mode with a system call, as it does with Hadoop's native library. No jar has that
 * library, and without it Hadoop starts a chmod process for each file and directory that a job creates.
 */
public final class LocalFiles extends ProxyLocalFileSystem {
  public LocalFiles() {
    fs =
        new RawLocalFileSystem() {
          @Override
          public void setPermission(Path path, FsPermission permission) throws IOException {
            Files.setAttribute(pathToFile(path).toPath(), "unix:mode", (int) permission.toShort());
          }
        };
  }
}
