//! Runs scenarios against a site's existing cluster, for the `hive-acid-suite` command. Hive is reached through
//! HiveServer2.
//!
//! The cluster may hold production data, so the suite creates, changes and drops tables only in the scratch database
//! that the user names.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use hive_acid::{Keytab, Settings, Site, TableName};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::hive::{Generation, Hive, Session};
use crate::jdbc_url::Server;
use crate::report::{Outcome, Verdict};
use crate::script::{Limit, Script, catch_panic, check_refusal};
use crate::workspace::Workspace;

/// Runs hive-acid's compatibility scenarios against your own Hive, and prints the matrix as Markdown.
#[derive(Parser)]
#[command(name = "hive-acid-suite", version)]
#[command(after_help = "Exit status: 0 no scenario failed, 1 one did or the suite could not run, 2 wrong usage.")]
pub struct Options {
    /// HiveServer2, as jdbc:hive2://HOST:PORT/[;KEY=VALUE…], with the keys of Hive's JDBC driver
    #[arg(long, value_name = "URL", env = "HIVE_ACID_JDBC_URL", hide_env_values = true)]
    jdbc_url: String,
    /// An empty database that you and Hive may both write. Nothing outside it is touched
    #[arg(long, value_name = "NAME")]
    database: String,
    /// The Metastore, thrift://HOST:PORT[,…] [default: the one in the site's configuration]
    #[arg(long, value_name = "URIS")]
    metastore: Option<String>,
    /// Read the cluster's *-site.xml files from DIR [default: as hive-acid]
    #[arg(long, value_name = "DIR")]
    conf_dir: Option<PathBuf>,
    /// Override a property of the cluster's configuration
    #[arg(long, value_name = "K=V")]
    conf: Vec<String>,
    /// Log in to Kerberos with this keytab [default: the ticket from kinit]
    #[arg(long, value_name = "FILE", requires = "principal")]
    keytab: Option<PathBuf>,
    /// The principal in the keytab
    #[arg(long, value_name = "NAME", requires = "keytab")]
    principal: Option<String>,
    /// The Hive that it behaves as [default: by its version()]
    #[arg(long, value_parser = ["2.3", "3.1", "4.1"])]
    generation: Option<String>,
    /// Run only the scenarios whose names have one of these in them
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<String>,
    /// How long Hive's compactor and its cleaner get for one request
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    compaction_timeout: Duration,
    /// The hive-acid to test [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Also write the results to FILE as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

/// A site's cluster, with everything that a scenario needs to reach it.
pub struct SiteCluster {
    options: Options,
    /// The `hive-acid` binary under test.
    binary: PathBuf,
    settings: Settings,
    /// The Metastore's URIs, separated by commas.
    uris: String,
    server: Server,
    /// The local directory that holds each scenario's scratch directory.
    directory: TempDir,
    generation: Generation,
    /// The first word of Hive's `version()`, such as `3.1.3`.
    pub version: String,
}

fn error_text(error: impl ToString) -> String {
    error.to_string()
}

impl SiteCluster {
    /// Reads the cluster's configuration, connects to HiveServer2 and finds out Hive's generation.
    ///
    /// The scratch database must be empty, because `run` drops every table in it and would destroy the user's tables.
    pub fn connect(mut options: Options) -> Result<Self, String> {
        options.database = TableName::new(&options.database, "t").map_err(error_text)?.database().to_owned();
        let mut settings = Settings::default();
        settings.site = Site::load(options.conf_dir.as_deref()).map_err(error_text)?;
        for pair in &options.conf {
            let (key, value) = pair.split_once('=').ok_or("a --conf value has no '=': give it as K=V")?;
            settings.site.set(key, value);
        }
        let keytab = options.keytab.as_ref().map(std::path::absolute).transpose().map_err(error_text)?;
        settings.keytab = options.principal.clone().zip(keytab).map(|(principal, path)| Keytab::new(principal, path));
        let uris = options.metastore.clone().map_or_else(|| settings.site.metastore_uris(), |uris| Ok(Some(uris)));
        let uris = uris.map_err(error_text)?.ok_or("no Metastore is configured: give --metastore or --conf-dir")?;
        let default_binary = || std::env::current_exe().map(|suite| suite.with_file_name("hive-acid"));
        let binary = options.binary.as_ref().map_or_else(default_binary, std::path::absolute).map_err(error_text)?;
        if !binary.is_file() {
            return Err(format!("cannot find the binary to test at {}: give --binary", binary.display()));
        }

        let server = Server::parse(&options.jdbc_url, &settings)?;
        let mut session = Session(Box::new(server.connect(&options.database, options.compaction_timeout)?));
        if let Some(table) = tables(&mut session, &options.database)?.first() {
            return Err(format!("the database {} must be empty, but has the table {table}", options.database));
        }
        let version = first_cells(session.try_sql("SELECT version()", &json!({}))?).concat();
        let version = version.split(' ').next().unwrap_or_default().to_owned();
        let by_version = || Generation::ALL.into_iter().find(|known| version.get(..2) == known.to_string().get(..2));
        let generation = options.generation.as_deref().map(Generation::parse).or_else(by_version);
        let generation = generation.ok_or(format!("Hive {version} is not of a known generation: give --generation"))?;
        let directory = tempfile::tempdir().map_err(error_text)?;
        Ok(Self { options, binary, settings, uris, server, directory, generation, version })
    }

    /// Returns the scenarios that can run on a site's cluster and that `--only` selects.
    pub fn scripts(&self) -> impl Iterator<Item = Script> {
        let only = &self.options.only;
        let wanted = |script: &Script| only.is_empty() || only.iter().any(|part| script.name.contains(part));
        Script::all().filter(|script| script.runs_on("own-cluster")).filter(wanted)
    }

    /// Runs one scenario, and then drops every table in the scratch database. A failed scenario is reported in the
    /// outcome. An error means that the tables could not be dropped.
    pub fn run(&self, script: &Script) -> Result<Outcome, String> {
        let start = Instant::now();
        let limit = script.limits.get(&self.generation);
        let database = &self.options.database;
        let play = || script.play(&mut Workspace::new(self, database, &script.name));
        let verdict = match limit {
            Some(Limit::Lacks(reason)) => Verdict::Lacks(reason.clone()),
            _ => match check_refusal(catch_panic(play), limit) {
                Ok(()) if limit.is_some() => Verdict::Refused,
                Ok(()) => Verdict::Passed,
                Err(message) => Verdict::Failed(message),
            },
        };
        let mut session = catch_panic(|| self.session())?;
        for table in tables(&mut session, database)? {
            session.try_sql(&format!("DROP TABLE `{database}`.`{table}` PURGE"), &json!({}))?;
        }
        Ok(Outcome { name: script.name.clone(), feature: script.feature.clone(), verdict, time: start.elapsed() })
    }
}

/// Returns the strings in the first column of a query's result.
fn first_cells(rows: Vec<Value>) -> Vec<String> {
    rows.iter().filter_map(|row| row[0].as_str()).map(str::to_owned).collect()
}

fn tables(session: &mut Session, database: &str) -> Result<Vec<String>, String> {
    session.try_sql(&format!("SHOW TABLES IN `{database}`"), &json!({})).map(first_cells)
}

impl Hive for SiteCluster {
    fn generation(&self) -> Generation {
        self.generation
    }

    fn session(&self) -> Session {
        let client = self.server.connect(&self.options.database, self.options.compaction_timeout);
        Session(Box::new(client.unwrap_or_else(|error| panic!("{error}"))))
    }

    fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["--metastore", &self.uris]);
        command.args(self.options.conf.iter().flat_map(|pair| ["--conf", pair]));
        if let Some(directory) = &self.options.conf_dir {
            command.arg("--conf-dir").arg(std::path::absolute(directory).unwrap());
        }
        if let Some(Keytab { principal, path, .. }) = &self.settings.keytab {
            command.args(["--principal", principal, "--keytab"]).arg(path);
        }
        command
    }

    fn access(&self) -> (String, Settings) {
        (self.uris.clone(), self.settings.clone())
    }
}
