//! Chooses the user as whom compaction and cleaning access a table's files.
//!
//! Hive's compactor acts as the owner of the table's directory, so that its output has the same owner as the rest of
//! the table. We do the same where Hadoop's proxy user rules allow it.

use hive_acid_common::security::DelegationToken;
use hive_acid_common::{Error, Result, blocking};
use hive_acid_storage::{Location, Storage};

use crate::api::Warehouse;

/// Returns storage that acts as the owner of `directory`, and fails if we are not a proxy user for that owner.
///
/// The warehouse's storage is returned as it is if we are the owner, or if the file system has no owners.
pub(crate) async fn storage_of_owner(warehouse: &Warehouse, directory: &Location) -> Result<Storage> {
    let warehouse = warehouse.clone();
    let directory = directory.clone();
    blocking::run(move || {
        let site = &warehouse.settings.site;
        let user = warehouse.client.user();
        let Some(owner) = warehouse.storage.owner(&directory)?.filter(|owner| owner != user) else {
            return Ok(warehouse.storage);
        };
        if warehouse.settings.keytab.is_none() && DelegationToken::find(DelegationToken::HDFS, |_| true)?.is_some() {
            return Err(Error::failed(format_args!("the delegation token of {user} cannot act as {owner}, its owner")));
        }
        // Without Kerberos the NameNode believes whatever name a client gives, and would not apply the site's proxy
        // user rule. We therefore look for the rule ourselves.
        let is_listed =
            ["users", "groups"].iter().any(|kind| site.get(&format!("hadoop.proxyuser.{user}.{kind}")).is_some());
        let storage = warehouse.storage.as_user(&owner);
        let allowed = match site.has_kerberos() || is_listed {
            true => storage.owner(&directory).map(drop),
            false => Err(Error::failed(format_args!("hadoop.proxyuser.{user}.groups is not set"))),
        };
        allowed
            .map(|()| storage)
            .map_err(|error| error.context(format_args!("{user} cannot act as {owner}, its owner")))
    })
    .await
}

/// Returns the warehouse acting as the owner of `directory` if that is allowed, and unchanged if it is not.
pub(crate) async fn as_owner_if_allowed(warehouse: &Warehouse, directory: &Location) -> Warehouse {
    match storage_of_owner(warehouse, directory).await {
        Ok(storage) => Warehouse { storage, ..warehouse.clone() },
        Err(error) => {
            tracing::debug!("{error}");
            warehouse.clone()
        }
    }
}
