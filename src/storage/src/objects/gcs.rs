//! This module builds the client for `gs://` from the `fs.gs.*` properties of the GCS connector, in the spellings of
//! its versions 2 and 3.

use std::sync::Arc;

use hive_acid_common::{Error, Result, Settings};
use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use super::{ObjectFileSystem, client_options, retries};
use crate::secrets::Secrets;

/// The connector's default for `fs.gs.http.max.retry`.
const DEFAULT_RETRIES: usize = 10;
/// The starts of the properties that choose an identity or a key that we cannot use, and that we must not ignore.
const UNSUPPORTED_PROPERTIES: [&str; 4] = [
    "encryption.key",
    "auth.impersonation.service.account",
    "auth.access.token.provider",
    "auth.service.account.keyfile",
];

/// Builds the client for `root`, which is `gs://BUCKET`.
pub fn connect(root: &str, settings: &Settings) -> Result<ObjectFileSystem> {
    let site = &settings.site;
    let names = |key: &str| [format!("fs.gs.{key}"), format!("google.cloud.{key}")];
    let get = |key: &str| names(key).iter().find_map(|name| site.get(name));
    let unsupported = Vec::from_iter(UNSUPPORTED_PROPERTIES.into_iter().flat_map(names));
    if let Some((key, _)) = site.all().find(|(key, _)| unsupported.iter().any(|start| key.starts_with(start))) {
        return Err(Error::unsupported(key));
    }
    let builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(root.rsplit('/').next().unwrap_or_default())
        .with_client_options(client_options(settings))
        .with_retry(retries(get("http.max.retry"), DEFAULT_RETRIES));
    let builder =
        get("storage.root.url").iter().fold(builder, |builder, url| builder.with_base_url(url.trim_end_matches('/')));

    let key_file = get("auth.service.account.json.keyfile");
    let default_file = std::env::var("GOOGLE_APPLICATION_CREDENTIALS").ok();
    let secrets = Secrets::load(settings, &[])?;
    let of_account = |key: &str| secrets.get(&names(&format!("auth.service.account.{key}")));
    let is_anonymous = get("auth.null.enable").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let is_off = |key: &str| get(key).is_some_and(|value| value.eq_ignore_ascii_case("false"));
    // Dataproc names no login, and has the connector take the machine's service account. Its site files name the
    // connector, without which we ask no metadata address.
    let is_for_connector = get("impl").or(get("project.id")).is_some();
    let builder = match (get("auth.type").as_deref(), of_account("private.key")?, key_file, default_file) {
        (None, Some(private_key), ..) => {
            let key = serde_json::json!({
                "private_key": private_key.replace("\\n", "\n"),
                "private_key_id": of_account("private.key.id")?,
                "client_email": of_account("email")?,
            });
            builder.with_service_account_key(key.to_string())
        }
        (None | Some("SERVICE_ACCOUNT_JSON_KEYFILE"), _, Some(path), _) => builder.with_service_account_path(path),
        (None | Some("APPLICATION_DEFAULT"), .., Some(path)) => builder.with_application_credentials(path),
        (kind, ..) if kind == Some("UNAUTHENTICATED") || kind.is_none() && is_anonymous => {
            let none = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
            builder.with_credentials(Arc::new(none)).with_skip_signature(true)
        }
        (Some("COMPUTE_ENGINE" | "APPLICATION_DEFAULT"), ..) => builder,
        (None, ..) if is_off("auth.service.account.enable") || is_off("enable.service.account.auth") => {
            return Err(Error::unsupported("a login to GCS as a user, rather than as a service account,"));
        }
        (None, ..) if is_for_connector => builder,
        (None | Some("SERVICE_ACCOUNT_JSON_KEYFILE"), ..) => {
            return Err(Error::invalid(
                "fs.gs.auth.service.account.json.keyfile is not set, and fs.gs.auth.type names no other login",
            ));
        }
        (Some(other), ..) => return Err(Error::unsupported(format_args!("fs.gs.auth.type={other}"))),
    };
    ObjectFileSystem::new("GCS", builder.build(), settings)
}
