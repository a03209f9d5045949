//! This module assumes an IAM role through STS, as S3A's `AssumedRoleCredentialProvider` does. The `object_store` crate
//! signs the request, but cannot make it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hive_acid_common::security::simple_user;
use hive_acid_common::{Error, Result};
use object_store::CredentialProvider;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use tokio::sync::Mutex;

use super::client_options;
use super::s3::{Bucket, region_in};

/// How long a session lasts. Every role allows an hour, and a session is replaced after half of it.
const SESSION: Duration = Duration::from_secs(3600);

/// The credentials of a role, which are fetched when they are first needed and again before they expire.
pub struct AssumedRole {
    /// The credentials with which the role is assumed.
    caller: AwsCredentialProvider,
    client: HttpClient,
    url: String,
    region: String,
    /// The form that asks for a session.
    form: String,
    session: Mutex<Option<(Arc<AwsCredential>, Instant)>>,
}

impl std::fmt::Debug for AssumedRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AssumedRole").field("url", &self.url).finish_non_exhaustive()
    }
}

impl AssumedRole {
    pub(super) fn new(bucket: &Bucket, caller: AwsCredentialProvider) -> Result<Self> {
        let get = |key: &str| bucket.get(&format!("assumed.role.{key}"));
        let role = get("arn").ok_or_else(|| Error::invalid("fs.s3a.assumed.role.arn is not set"))?;
        let user = || simple_user().replace(|c: char| !c.is_ascii_alphanumeric() && !",.@-".contains(c), "-");
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("Action", "AssumeRole"), ("Version", "2011-06-15"), ("RoleArn", &role)]);
        form.append_pair("RoleSessionName", &get("session.name").unwrap_or_else(user));
        form.append_pair("DurationSeconds", &SESSION.as_secs().to_string());
        form.extend_pairs(get("external.id").map(|id| ("ExternalId", id)));
        form.extend_pairs(get("policy").map(|policy| ("Policy", policy)));
        let url = bucket.url(&get("sts.endpoint").unwrap_or_else(|| "sts.amazonaws.com".to_owned()));
        let url =
            url::Url::parse(&url).map_err(|_| Error::invalid("fs.s3a.assumed.role.sts.endpoint is no address"))?;
        let region = get("sts.endpoint.region").or_else(|| region_in(url.as_str()));
        Ok(Self {
            caller,
            client: ReqwestConnector::default().connect(&client_options(bucket.settings)).map_err(Error::external)?,
            url: url.into(),
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
            form: form.finish(),
            session: Mutex::default(),
        })
    }

    async fn assume(&self) -> Result<AwsCredential, Box<dyn std::error::Error + Send + Sync>> {
        let mut request = HttpRequest::new(self.form.clone().into());
        *request.method_mut() = reqwest::Method::POST;
        *request.uri_mut() = self.url.parse()?;
        request.headers_mut().insert("content-type", "application/x-www-form-urlencoded".parse()?);
        AwsAuthorizer::new(&*self.caller.get_credential().await?, "sts", &self.region).authorize(&mut request, None);
        let reply = self.client.execute(request).await?;
        let status = reply.status();
        let body = reply.into_body().bytes().await?;
        let document = std::str::from_utf8(&body).ok().and_then(|text| roxmltree::Document::parse(text).ok());
        let text = |tag: &str| {
            let mut nodes = document.iter().flat_map(roxmltree::Document::descendants);
            nodes.find(|node| node.tag_name().name() == tag).and_then(|node| node.text()).map(str::to_owned)
        };
        match text("AccessKeyId").zip(text("SecretAccessKey")) {
            Some((key_id, secret_key)) => Ok(AwsCredential { key_id, secret_key, token: text("SessionToken") }),
            None => {
                let code = text("Code").unwrap_or_else(|| status.to_string());
                Err(format!("cannot assume the role: STS says: {code}: {}", text("Message").unwrap_or_default()).into())
            }
        }
    }
}

#[async_trait::async_trait]
impl CredentialProvider for AssumedRole {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut session = self.session.lock().await;
        if let Some((credential, _)) = session.as_ref().filter(|(_, started)| started.elapsed() < SESSION / 2) {
            return Ok(Arc::clone(credential));
        }
        let credential = self.assume().await.map_err(|source| object_store::Error::Generic { store: "STS", source })?;
        Ok(Arc::clone(&session.insert((Arc::new(credential), Instant::now())).0))
    }
}
