//! The doctor's checks of credentials and of authorization: the credential stores, the login, and Ranger.

use hive_acid_common::security::{DelegationToken, TOKEN_FILE_VARIABLE, is_secret, local_user, proxy_user};
use hive_acid_common::{OptionName, blocking};
use hive_acid_metastore::{Login, SecurityContext};
use hive_acid_storage::secrets::{PROVIDER_PATH, Secrets};

use super::{Doctor, Health};
use crate::api::Warehouse;

/// The properties that name one of Ranger's classes where it is in use. The Metastore tells only those of Hive.
const RANGER_PROPERTIES: [&str; 3] = [
    "hive.security.authorization.manager",
    "hive.metastore.pre.event.listeners",
    "dfs.namenode.inode.attributes.provider.class",
];

impl Doctor {
    /// Checks that the site's credential stores can be read, and that no secret was given where `ps` shows it.
    pub(super) async fn secrets(&mut self) {
        let site = self.settings.site.clone();
        let option = OptionName("conf").to_string();
        for key in site.literal_properties().filter(|key| is_secret(key) && site.source(key) == Some(&option)) {
            let fix = "a command line is visible to other users: give '${env.NAME}' as the value, or use a JCEKS store";
            self.add_problem("secrets", Health::Warning, format_args!("{key} was given by {option}"), fix);
        }
        if site.get(PROVIDER_PATH).is_none() {
            return;
        }
        let settings = self.settings.clone();
        let load = move || Ok(Vec::from_iter(Secrets::load(&settings, &[])?.stores().map(ToString::to_string)));
        match blocking::run(load).await {
            Ok(stores) if stores.is_empty() => self.add_problem(
                "secrets",
                Health::Warning,
                "no credential store exists",
                format_args!("check {PROVIDER_PATH}"),
            ),
            Ok(stores) => self.add_ok("secrets", format_args!("read {}", stores.join(", ")), None),
            Err(error) => {
                let fix = "if you need a secret from it, check its permissions and HADOOP_CREDSTORE_PASSWORD";
                self.add_problem("secrets", Health::Warning, error, fix)
            }
        }
    }

    /// Checks that the credentials for the Metastore and for HDFS are there. Returns `None` if any is missing.
    pub(super) async fn login(&mut self) -> Option<()> {
        let settings = self.settings.clone();
        let find = move || Ok((Login::for_metastore(&settings)?, DelegationToken::all()?));
        let describe = |(login, tokens): &(Option<Login>, Vec<DelegationToken>)| {
            let login = login.as_ref().map_or_else(|| "only a user name".to_owned(), ToString::to_string);
            let proxy = proxy_user().map(|user| format!(", for HADOOP_PROXY_USER={user}")).unwrap_or_default();
            let tokens = (!tokens.is_empty()).then(|| format!("; {TOKEN_FILE_VARIABLE} has {tokens:?}"));
            format!("the Metastore gets {login}{proxy}{}", tokens.unwrap_or_default())
        };
        let fix = "see Logins in docs/clusters.md";
        let (login, tokens) = self.add_result("login", blocking::run(find).await, describe, fix)?;
        let has_hdfs_token = tokens.iter().any(|token| token.0.kind() == DelegationToken::HDFS);
        let has_kerberos = self.settings.site.has_kerberos();
        if matches!(login, Some(Login::Kerberos(_))) || has_kerberos && !has_hdfs_token {
            return self.ticket().await;
        }
        self.add_ok("ticket", if has_kerberos { "the tokens stand in for one" } else { "Kerberos is off" }, None);
        Some(())
    }

    /// Checks for a Kerberos ticket. Returns `None` if there is none.
    async fn ticket(&mut self) -> Option<()> {
        let site = self.settings.site.clone();
        let keytab = self.settings.keytab.clone();
        let fix = if keytab.is_some() {
            "check the principal with `klist -kt`"
        } else {
            "run kinit, or give --keytab and --principal"
        };
        let describe = move || {
            let (principal, seconds_left) = SecurityContext::client_ticket(keytab.as_ref())?;
            let user = local_user(&site, &principal)?;
            Ok(format!("{principal}, for {} more minutes; auth_to_local makes that the user {user}", seconds_left / 60))
        };
        self.add_result("ticket", blocking::run(describe).await, Clone::clone, fix).map(drop)
    }

    /// Reports whether the site's files or the Metastore's settings show that Ranger is in use.
    pub(super) async fn ranger(&mut self, warehouse: &Warehouse) {
        for key in RANGER_PROPERTIES {
            let of_server = warehouse.client.call(move |metastore| match key.starts_with("hive.") {
                true => metastore.server_setting(key),
                false => Ok(None),
            });
            let mut classes = self.settings.site.get(key).into_iter().chain(of_server.await.ok().flatten());
            if classes
                .any(|class| ["ranger", "xasecure", "HiveMetaStoreAuthorizer"].iter().any(|name| class.contains(name)))
            {
                let detail = format!(
                    "{key} shows that Ranger is in use, but hive-acid does not go through HiveServer2, so Ranger's row \
                     filters, column masks, column policies and audit of queries do not apply to it"
                );
                let fix = "give this user only tables that it may see whole. It needs read, and to write also write, on \
                           their files. A Metastore that asks Ranger needs select to read a table, alter too to write or \
                           compact it, and create and drop for those statements";
                return self.add_problem("ranger", Health::Warning, detail, fix);
            }
        }
        self.add_ok("ranger", "no setting that we can see names Ranger, though HiveServer2 alone may use it", None);
    }
}
