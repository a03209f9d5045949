"""PyIceberg on HDFS with no JVM. It finds the name service in HADOOP_CONF_DIR."""

from hdfs_native.fsspec import HdfsFileSystem
from pyiceberg.io.fsspec import FsspecFileIO


class FileIO(FsspecFileIO):  # type: ignore[misc]
    def get_fs(self, scheme: str, hostname: str | None = None) -> object:
        return HdfsFileSystem("cluster") if scheme == "hdfs" else super().get_fs(scheme, hostname)
