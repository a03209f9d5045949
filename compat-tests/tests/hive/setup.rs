//! Lists the setups, which are the columns of the compatibility matrix: each is a Hive, with the engine, the database
//! and the storage that it runs on, and with whatever stands between it and us.

use hive_acid_suite::hive::Generation::{self, Hive2, Hive3, Hive4};
use serde::{Deserialize, Serialize};

use crate::vendors::Vendor;

/// A Hive and its surroundings. Unless a variant says otherwise, Hive runs MapReduce, and its Metastore uses Derby.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setup {
    /// Hive 2.3, 3.1 or 4.1, on a local file system.
    Local(Generation),
    /// Hive 4.2, on a local file system. It runs only the scenarios that name it, with the steps for Hive 4.1.
    Hive42,
    /// Hive on Tez in local mode, on a local file system.
    Tez(Generation),
    /// Hive 4.1, whose Metastore uses PostgreSQL.
    Postgres,
    /// A Hive on a local file system, whose Metastore we reach through a relay that imitates a vendor's.
    Imitated(Vendor),
    /// Hive 3.1 on HDFS.
    Hdfs,
    /// Another Hive on HDFS.
    HdfsWith(Generation),
    /// Hive 3.1 on HDFS, where both require Kerberos.
    Kerberos,
    /// The same as `Kerberos`, but we reach HDFS through Hadoop's libhdfs instead of the native client.
    Libhdfs,
    /// Hive 3.1 on SeaweedFS.
    S3,
    /// Hive 4.1 on SeaweedFS.
    S3WithHive4,
    /// The servers of `S3` with `gs://` locations, which we reach through a relay that renames Google's headers.
    Gcs,
    /// Azurite, which a scenario starts and uses without Hive, because Hadoop's ABFS connector cannot use it.
    Azure,
}

impl Setup {
    /// The setups that `make test` can choose, in the order in which it prefers them.
    pub const IN_SHORT_TIER: [Self; 7] = [
        Self::Local(Hive3),
        Self::Local(Hive2),
        Self::Local(Hive4),
        Self::Hdfs,
        Self::Kerberos,
        Self::S3,
        Self::Libhdfs,
    ];

    /// Every setup, with its name in trials and in `also` lines, and with the heading of its column.
    pub const TABLE: [(Self, &str, &str); 21] = [
        (Self::Local(Hive2), "hive-2.3", "Hive 2.3.10"),
        (Self::Local(Hive3), "hive-3.1", "Hive 3.1.3"),
        (Self::Local(Hive4), "hive-4.1", "Hive 4.1.0"),
        (Self::Hive42, "hive-4.2", "Hive 4.2.0"),
        (Self::Tez(Hive3), "tez-3.1", "Tez, 3.1"),
        (Self::Tez(Hive4), "tez-4.1", "Tez, 4.1"),
        (Self::Postgres, "postgres", "PostgreSQL, 4.1"),
        (Self::Imitated(Vendor::Hdp26), "hdp-2.6", "HDP 2.6 (imitated)"),
        (Self::Imitated(Vendor::Hdp31), "hdp-3.1", "HDP 3.1 (imitated)"),
        (Self::Imitated(Vendor::EarlyCdp), "cdp-early", "Early CDP (imitated)"),
        (Self::Imitated(Vendor::MiddleCdp), "cdp-middle", "Middle CDP (imitated)"),
        (Self::Imitated(Vendor::LateCdp), "cdp-late", "Late CDP (imitated)"),
        (Self::HdfsWith(Hive2), "hdfs-2.3", "HDFS, 2.3"),
        (Self::Hdfs, "hdfs", "HDFS, 3.1"),
        (Self::HdfsWith(Hive4), "hdfs-4.1", "HDFS, 4.1"),
        (Self::Kerberos, "kerberos", "Kerberos"),
        (Self::Libhdfs, "libhdfs", "libhdfs"),
        (Self::S3, "s3", "S3, 3.1 (emulated)"),
        (Self::S3WithHive4, "s3-4.1", "S3, 4.1 (emulated)"),
        (Self::Gcs, "gcs", "GCS (emulated)"),
        (Self::Azure, "azure", "Azure (emulated)"),
    ];

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::TABLE.into_iter().map(|(setup, ..)| setup)
    }

    /// Returns the position of the setup in `TABLE`.
    pub fn index(self) -> usize {
        Self::all().position(|known| known == self).unwrap()
    }

    /// Returns the setup whose judge serves this one. Trials of setups that share a judge do not run at the same time.
    pub fn host(self) -> Self {
        match self {
            Self::Imitated(vendor) => Self::Local(vendor.generation()),
            Self::Gcs => Self::S3,
            Self::Azure => Self::Local(Hive2),
            other => other,
        }
    }

    pub fn generation(self) -> Generation {
        match self.host() {
            Self::Local(generation) | Self::Tez(generation) | Self::HdfsWith(generation) => generation,
            Self::Hive42 | Self::Postgres | Self::S3WithHive4 => Hive4,
            _ => Hive3,
        }
    }

    pub fn has_hdfs(self) -> bool {
        matches!(self, Self::Hdfs | Self::HdfsWith(_)) || self.has_kerberos()
    }

    pub fn has_kerberos(self) -> bool {
        matches!(self, Self::Kerberos | Self::Libhdfs)
    }

    pub fn has_s3(self) -> bool {
        matches!(self.host(), Self::S3 | Self::S3WithHive4)
    }

    pub fn image_tag(self) -> String {
        if self == Self::Hive42 { "4.2".to_owned() } else { self.generation().to_string() }
    }
}

impl std::fmt::Display for Setup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Self::TABLE[self.index()].1)
    }
}
