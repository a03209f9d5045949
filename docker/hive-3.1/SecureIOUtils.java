package org.apache.hadoop.io;

import java.io.File;
import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Takes the place of Hadoop's class. With Kerberos on, that one needs Hadoop's native library, which no jar has, to check
 * who owns the spill files of a local job.
 */
public final class SecureIOUtils {
  private SecureIOUtils() {}

  public static FSDataInputStream openFSDataInputStream(File file, String owner, String group) throws IOException {
    return FileSystem.getLocal(new Configuration(false)).getRaw().open(new Path(file.toURI()));
  }
}
