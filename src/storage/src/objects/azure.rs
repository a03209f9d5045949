//! This module builds the client for `abfs://` and `abfss://` from the `fs.azure.*` properties of Hadoop's ABFS
//! connector. The client uses the account's Blob endpoint, which serves the same files as its DFS endpoint.

use hive_acid_common::{Error, Result, Settings};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use super::{ObjectFileSystem, client_options, retries};
use crate::secrets::Secrets;

/// The connector's default for `fs.azure.io.retry.max.retries`.
const DEFAULT_RETRIES: usize = 30;
const DEFAULT_TOKEN_FILE: &str = "/var/run/secrets/azure/tokens/azure-identity-token";
/// The properties that name a Java class or a key that we cannot use, and that we must not ignore.
const UNSUPPORTED_PROPERTIES: [&str; 3] =
    ["sas.token.provider.type", "encryption.encoded.client-provided-key", "encryption.context.provider.type"];

/// The site's properties for one container.
struct Container<'a> {
    name: &'a str,
    /// The account's host, such as `ACCOUNT.dfs.core.windows.net`.
    host: &'a str,
    secrets: Secrets<'a>,
}

impl Container<'_> {
    /// Returns `fs.azure.KEY` as it is set for the container, for its account, or for all.
    fn get(&self, key: &str) -> Result<Option<String>> {
        let Self { name, host, secrets } = self;
        secrets.get(&[
            format!("fs.azure.{key}.{name}.{host}"),
            format!("fs.azure.{key}.{host}"),
            format!("fs.azure.{key}"),
        ])
    }

    /// Returns a property that the login needs. Without it, the client would go on to the machine's identity.
    fn required(&self, key: &str) -> Result<String> {
        self.get(key)?.ok_or_else(|| Error::invalid(format_args!("fs.azure.{key}.{} is not set", self.host)))
    }

    fn with_login(&self, builder: MicrosoftAzureBuilder) -> Result<MicrosoftAzureBuilder> {
        let kind = self.get("account.auth.type")?.unwrap_or_else(|| "SharedKey".to_owned());
        match kind.to_lowercase().as_str() {
            "sharedkey" => match self.get("account.keyprovider")? {
                Some(class) if !class.ends_with(".SimpleKeyProvider") => {
                    Err(Error::unsupported(format_args!("the key provider {class}")))
                }
                _ => Ok(builder.with_access_key(self.required("account.key")?)),
            },
            "sas" => Ok(builder.with_config(AzureConfigKey::SasKey, self.required("sas.fixed.token")?)),
            "oauth" => self.with_oauth(builder),
            _ => Err(Error::unsupported(format_args!("fs.azure.account.auth.type={kind}"))),
        }
    }

    fn with_oauth(&self, builder: MicrosoftAzureBuilder) -> Result<MicrosoftAzureBuilder> {
        let get = |key: &str| self.get(&format!("account.oauth2.{key}"));
        let required = |key: &str| self.required(&format!("account.oauth2.{key}"));
        let provider = self.required("account.oauth.provider.type")?;
        match provider.rsplit('.').next().unwrap_or_default() {
            "ClientCredsTokenProvider" => {
                let endpoint = required("client.endpoint")?;
                let parts = endpoint.split_once("/oauth2/").and_then(|(start, _)| start.rsplit_once('/'));
                let malformed =
                    || Error::invalid(format_args!("{endpoint} is not of the form HOST/TENANT/oauth2/token"));
                let (authority, tenant) = parts.ok_or_else(malformed)?;
                let builder = builder.with_authority_host(authority);
                Ok(builder.with_client_secret_authorization(required("client.id")?, required("client.secret")?, tenant))
            }
            "WorkloadIdentityTokenProvider" => {
                let authority = get("msi.authority")?.map(|url| url.trim_end_matches('/').to_owned());
                let builder = authority.into_iter().fold(builder, MicrosoftAzureBuilder::with_authority_host);
                let file = get("token.file")?.unwrap_or_else(|| DEFAULT_TOKEN_FILE.to_owned());
                let builder = builder.with_client_id(required("client.id")?).with_tenant_id(required("msi.tenant")?);
                Ok(builder.with_federated_token_file(file))
            }
            // This is the only login that asks the machine's metadata address.
            "MsiTokenProvider" => {
                let builder = get("client.id")?.into_iter().fold(builder, MicrosoftAzureBuilder::with_client_id);
                Ok(get("msi.endpoint")?.into_iter().fold(builder, MicrosoftAzureBuilder::with_msi_endpoint))
            }
            _ => Err(Error::unsupported(format_args!("the token provider {provider}"))),
        }
    }
}

/// Builds the client for `root`, which is `abfs://CONTAINER@ACCOUNT.dfs.core.windows.net` or the same with `abfss`.
pub fn connect(root: &str, settings: &Settings) -> Result<ObjectFileSystem> {
    let site = &settings.site;
    let malformed = || Error::invalid("the location must have the form abfs://CONTAINER@ACCOUNT.dfs.core.windows.net");
    let (name, host) = root.rsplit('/').next().and_then(|authority| authority.split_once('@')).ok_or_else(malformed)?;
    let account = host.split('.').next().unwrap_or_default();
    let container = Container { name, host, secrets: Secrets::load(settings, &[])? };
    for key in UNSUPPORTED_PROPERTIES {
        if container.get(key)?.is_some() {
            return Err(Error::unsupported(format_args!("fs.azure.{key}")));
        }
    }
    let may_be_plain = site.get("fs.azure.always.use.https").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    let scheme = if may_be_plain && root.starts_with("abfs:") { "http" } else { "https" };
    let endpoint = match site.get("fs.azure.abfs.endpoint").filter(|address| address.contains(':')) {
        Some(address) => format!("{scheme}://{address}/{account}"),
        None => format!("{scheme}://{}", host.replacen(".dfs.", ".blob.", 1)),
    };
    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(name)
        .with_endpoint(endpoint)
        .with_client_options(client_options(settings))
        .with_retry(retries(site.get("fs.azure.io.retry.max.retries"), DEFAULT_RETRIES));
    let container = ObjectFileSystem::new("Azure", container.with_login(builder)?.build(), settings)?;
    // Azure may finish a copy after its reply, and readers would find an empty blob until then.
    Ok(ObjectFileSystem { max_copy_bytes: 0, has_folder_objects: true, ..container })
}
