//! pyarrow, deltalake and pyiceberg, and how their rows are compared with Hive's.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use hive_acid::{Field, Type};
use hive_acid_suite::compare::{Rows, sorted};
use hive_acid_suite::files::repository;
use serde_json::{Map, Value, json};

use crate::python::interpreter;

/// It takes the requests that `readers/serve.py` lists.
pub struct Readers(Child, BufReader<ChildStdout>);

impl Readers {
    /// `directory` has the `conf` of a cluster, if there is one.
    pub fn start(directory: &Path) -> Self {
        // hdfs-native refuses the key provider that core-site.xml names.
        let (conf, site) = (directory.join("readers-conf"), directory.join("conf/hdfs-site.xml"));
        if site.exists() {
            fs::create_dir_all(&conf).and_then(|()| fs::copy(site, conf.join("hdfs-site.xml"))).unwrap();
        }
        let mut command = Command::new(interpreter("readers"));
        command.arg("-B").arg(repository().join("compat-tests/readers/serve.py")).env_clear().env("HOME", directory);
        command.env("HADOOP_CONF_DIR", conf).env("HADOOP_USER_NAME", "etl");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("`make readers` installs them");
        let replies = BufReader::new(child.stdout.take().unwrap());
        Self(child, replies)
    }

    pub fn ask(&mut self, request: &Value) -> Value {
        let mut line = String::new();
        writeln!(self.0.stdin.as_ref().unwrap(), "{request}").and_then(|()| self.1.read_line(&mut line)).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the readers have failed on {request}"))
    }

    pub fn rows(&mut self, request: &Value) -> Vec<Value> {
        self.ask(request)["rows"].as_array().unwrap().clone()
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// One spelling for what engines print in several. Of a timestamp, `digits` of the fraction count.
fn neutral(value: &Value, ty: &Type, digits: usize) -> Value {
    let text = || value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let trimmed = |digits: usize| {
        let text = text();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        json!([whole, fraction[..fraction.len().min(digits)].trim_end_matches('0')])
    };
    match ty {
        _ if value.is_null() || value == "__HIVE_DEFAULT_PARTITION__" => Value::Null,
        Type::Float => json!(text().parse::<f32>().unwrap().to_string()),
        Type::Double => json!(text().parse::<f64>().unwrap().to_string()),
        Type::Decimal { .. } => trimmed(usize::MAX),
        Type::Timestamp => trimmed(digits),
        Type::Char(_) => json!(text().trim_end_matches(' ')),
        Type::Array(item) => value.as_array().unwrap().iter().map(|own| neutral(own, item, digits)).collect(),
        Type::Map(_, ty) => {
            let entries = value.as_object().unwrap().iter().map(|(key, own)| (key.clone(), neutral(own, ty, digits)));
            let mut entries = Map::from_iter(entries);
            entries.sort_keys();
            Value::Object(entries)
        }
        Type::Struct(members) => {
            members.iter().map(|own| neutral(&value[own.name.to_lowercase()], &own.ty, digits)).collect()
        }
        Type::Union(variants) => {
            let (tag, own) = match value["tag"].as_u64() {
                Some(tag) => (tag as usize, &value[format!("field{tag}")]),
                None => value.as_object().unwrap().iter().map(|(tag, own)| (tag.parse().unwrap(), own)).next().unwrap(),
            };
            json!([tag, neutral(own, &variants[tag], digits)])
        }
        _ => json!(text()),
    }
}

/// A row is an object, or from Hive an array.
pub fn neutral_rows(rows: &[Value], fields: &[Field], digits: usize) -> Rows {
    let values = |row: &Value| {
        let value = |(at, field): (usize, &Field)| {
            row.get(at).or(row.get(&field.name)).map(|own| neutral(own, &field.ty, digits))
        };
        Value::from_iter(fields.iter().enumerate().map(|field| value(field).expect("a column is missing")))
    };
    sorted(rows.iter().map(values))
}
