//! What a scenario needs of a Hive.

use std::path::Path;
use std::process::Command;

use hive_acid::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub trait Hive {
    fn generation(&self) -> Generation;
    fn session(&self) -> Session;
    /// A local directory for scenarios' files.
    fn directory(&self) -> &Path;
    /// Our binary, set up to reach this Hive.
    fn command(&self) -> Command;
    /// The same for our library: the Metastore's URIs, and the settings.
    fn access(&self) -> (String, Settings);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Generation {
    Hive2,
    Hive3,
    Hive4,
}

impl Generation {
    pub const ALL: [Self; 3] = [Self::Hive2, Self::Hive3, Self::Hive4];

    pub fn parse(name: &str) -> Self {
        Self::ALL
            .into_iter()
            .find(|generation| generation.to_string() == name)
            .unwrap_or_else(|| panic!("there is no Hive {name}"))
    }
}

impl std::fmt::Display for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["2.3", "3.1", "4.1"][*self as usize])
    }
}

/// Takes the requests that `docker/judge/Session.java` lists.
pub trait Backend: Send {
    fn request(&mut self, request: Value) -> Result<Value, String>;
}

pub struct Session(pub Box<dyn Backend>);

impl Session {
    pub fn request(&mut self, request: Value) -> Result<Value, String> {
        self.0.request(request)
    }

    pub fn try_sql(&mut self, sql: &str, settings: &Value) -> Result<Vec<Value>, String> {
        Ok(self.request(json!({"op": "sql", "sql": sql, "settings": settings}))?["rows"].as_array().unwrap().clone())
    }

    pub fn sql_with(&mut self, sql: &str, settings: &Value) -> Vec<Value> {
        self.try_sql(sql, settings).unwrap_or_else(|error| panic!("Hive failed on {sql}: {error}"))
    }

    pub fn sql(&mut self, sql: &str) -> Vec<Value> {
        self.sql_with(sql, &json!({}))
    }
}
