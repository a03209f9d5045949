//! A minimal HiveServer2 client, which `site_cluster` uses to run Hive's side of each scenario.
//!
//! The client speaks HiveServer2's Thrift protocol, `TCLIService`. There is no generated code for that service,
//! so requests and replies are generic Thrift values whose fields are addressed by id.

use std::time::{Duration, Instant};

use base64::Engine;
use hive_acid_metastore::Connection;
use hive_metastore_thrift::MetastoreSyncClient;
use hive_metastore_thrift::value::{Value as Wire, call};
use serde_json::{Value, json};
use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TOutputProtocol, TType};

use crate::hive::Backend;
use crate::jdbc_url::{Instance, Server};

/// The first protocol version that returns typed columns of every kind that we read. The versions count from 0.
const PROTOCOL_V8: i32 = 7;
/// The lowest status code that means a failure.
const STATUS_ERROR: i32 = 3;
// These are the protocol's ids for the column types whose values need converting.
const TIMESTAMP_TYPE: i32 = 8;
const BINARY_TYPE: i32 = 9;
const NESTED_TYPES: std::ops::RangeInclusive<i32> = 10..=13;

impl Server {
    /// Opens a session on the first server that answers. When the session is asked to run Hive's worker or cleaner, it
    /// waits up to `compaction_timeout` for the compactions in `database`.
    pub fn connect(&self, database: &str, compaction_timeout: Duration) -> Result<Client, String> {
        let mut reasons = Vec::new();
        for instance in self.instances()? {
            match self.open_session(&instance, database, compaction_timeout) {
                Ok(client) => return Ok(client),
                Err(reason) => reasons.push(format!("cannot reach HiveServer2 at {}: {reason}", instance.address)),
            }
        }
        Err(reasons.join("; "))
    }

    fn open_session(
        &self,
        instance: &Instance,
        database: &str,
        compaction_timeout: Duration,
    ) -> Result<Client, String> {
        let Connection { input, output, timeout, .. } =
            instance.channel.open(&instance.address).map_err(|error| error.to_string())?;
        timeout.set(self.settings.call_timeout).map_err(|error| error.to_string())?;
        // Generic calls only need a client's input and output protocols, so the Metastore's generated client will do.
        let stub: Stub = MetastoreSyncClient::new(
            Box::new(TBinaryInputProtocol::new(input, true)),
            Box::new(TBinaryOutputProtocol::new(output, true)),
        );
        let mut client = Client { stub, session: Wire::fields([]), database: database.to_owned(), compaction_timeout };
        let opened = client.call("OpenSession", [Wire::I32(PROTOCOL_V8), Wire::text(&instance.user)]);
        client.session = field_at(&opened?, &[3])?.clone();
        Ok(client)
    }
}

type Stub = MetastoreSyncClient<Box<dyn TInputProtocol + Send>, Box<dyn TOutputProtocol + Send>>;

/// An open session on HiveServer2. Dropping the client closes the session.
pub struct Client {
    stub: Stub,
    /// The session handle that `OpenSession` returned.
    session: Wire,
    database: String,
    compaction_timeout: Duration,
}

/// Returns the value at a path of Thrift field ids. Where the path meets a list, it continues in the first item.
fn field_at<'a>(value: &'a Wire, path: &[i16]) -> Result<&'a Wire, String> {
    let found = match (value, path) {
        (_, []) => return Ok(value),
        (Wire::List(_, items), _) => items.first().map(|first| (first, path)),
        (Wire::Struct(fields), [id, rest @ ..]) => fields.get(id).map(|field| (field, rest)),
        _ => None,
    };
    found.map_or(Err("HiveServer2's reply lacks a required field".into()), |(value, path)| field_at(value, path))
}

/// Returns the items of a Thrift list, or nothing for any other value.
fn items(list: &Wire) -> &[Wire] {
    if let Wire::List(_, items) = list { items } else { &[] }
}

/// Converts one value of the column type `ty` to the JSON that a judge's session would return for it.
fn cell(value: &Wire, ty: i32) -> Value {
    match value {
        Wire::Bool(value) => json!(value),
        Wire::I8(value) => json!(value),
        Wire::I16(value) => json!(value),
        Wire::I32(value) => json!(value),
        Wire::I64(value) => json!(value),
        Wire::Double(value) if value.is_finite() => json!(value),
        Wire::Double(value) => json!(value.to_string().replace("inf", "Infinity")),
        Wire::Bytes(bytes) if ty == BINARY_TYPE => json!(base64::prelude::BASE64_STANDARD.encode(bytes)),
        Wire::Bytes(bytes) => match String::from_utf8_lossy(bytes) {
            text if ty == TIMESTAMP_TYPE => json!(text.strip_suffix(".0").unwrap_or(&text)),
            text if NESTED_TYPES.contains(&ty) => serde_json::from_str(&text).unwrap_or(json!(text)),
            text => json!(text),
        },
        _ => Value::Null,
    }
}

/// Converts one column of a result to JSON values. A column is a union with one member for each Thrift type, and each
/// member holds a list of values and a bitmap of nulls.
fn cells(column: &Wire, ty: i32) -> Result<Vec<Value>, String> {
    let typed = (1..=8)
        .find_map(|kind| field_at(column, &[kind]).ok())
        .ok_or("a column in HiveServer2's reply has no values")?;
    let Wire::Bytes(nulls) = field_at(typed, &[2])? else {
        return Err("a column in HiveServer2's reply has no bitmap of nulls".into());
    };
    let is_null = |row: usize| nulls.get(row / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1);
    let values = items(field_at(typed, &[1])?).iter().enumerate();
    Ok(values.map(|(row, value)| if is_null(row) { Value::Null } else { cell(value, ty) }).collect())
}

impl Client {
    /// Calls `method`, and turns a failure status into an error with the server's message. `request` holds the fields
    /// of the method's single argument, in the order of their ids.
    fn call<const N: usize>(&mut self, method: &str, request: [Wire; N]) -> Result<Wire, String> {
        let reply = call(&mut self.stub, method, vec![Wire::fields((1..).zip(request))]);
        let reply = reply.map_err(|error| format!("{error:?}"))?.ok_or("HiveServer2's reply has no result")?;
        match (field_at(&reply, &[1, 1])?, field_at(&reply, &[1, 5])) {
            (Wire::I32(..STATUS_ERROR), _) => Ok(reply),
            (_, Ok(Wire::Bytes(message))) => Err(String::from_utf8_lossy(message).into_owned()),
            _ => Err(format!("HiveServer2's {method} failed without a message")),
        }
    }

    /// Runs a statement with `settings` applied, and returns its rows, if it has a result set.
    fn sql(&mut self, sql: &str, settings: &Value) -> Result<Vec<Value>, String> {
        let pairs = settings.as_object().into_iter().flatten();
        let pairs = pairs.map(|(key, value)| (Wire::text(key), Wire::text(value.as_str().unwrap_or_default())));
        let overlay = Wire::Map(TType::String, TType::String, pairs.collect());
        let started = self.call("ExecuteStatement", [self.session.clone(), Wire::text(sql), overlay])?;
        let operation = field_at(&started, &[2])?;
        let rows = if *field_at(operation, &[3])? == Wire::Bool(true) { self.fetch(operation) } else { Ok(Vec::new()) };
        self.call("CloseOperation", [operation.clone()]).and(rows)
    }

    /// Fetches all the rows of an operation's result, each as a JSON array.
    fn fetch(&mut self, operation: &Wire) -> Result<Vec<Value>, String> {
        let schema = self.call("GetResultSetMetadata", [operation.clone()])?;
        let type_of = |column| if let Ok(Wire::I32(ty)) = field_at(column, &[2, 1, 1, 1]) { *ty } else { -1 };
        let types: Vec<i32> = items(field_at(&schema, &[2, 1])?).iter().map(type_of).collect();
        let mut rows = Vec::new();
        loop {
            let page = self.call("FetchResults", [operation.clone(), Wire::I32(0), Wire::I64(1000)])?;
            let columns = field_at(&page, &[3, 3]).map_or(&[][..], items).iter().zip(&types);
            let columns = columns.map(|(column, &ty)| cells(column, ty)).collect::<Result<Vec<_>, _>>()?;
            match columns.iter().map(Vec::len).min().unwrap_or(0) {
                0 => return Ok(rows),
                count => rows.extend((0..count).map(|row| columns.iter().map(|column| column[row].clone()).collect())),
            }
        }
    }

    /// Waits until no compaction in the scratch database is in one of `states`. A site's cluster runs Hive's workers
    /// and cleaner in the background, so the suite can only wait for them.
    fn wait_while_compactions_are(&mut self, states: &[&str]) -> Result<(), String> {
        let start = Instant::now();
        loop {
            let has = |entry: &Value, text: &str| entry.as_array().is_some_and(|cells| cells.contains(&json!(text)));
            let entries = self.sql("SHOW COMPACTIONS", &json!({}))?;
            let in_database = || entries.iter().filter(|entry| has(entry, &self.database));
            match states.iter().find(|state| in_database().any(|entry| has(entry, state))) {
                None => return Ok(()),
                Some(state) if start.elapsed() > self.compaction_timeout => {
                    return Err(format!(
                        "a compaction is still '{state}' after {:?}: check Hive, or raise --compaction-timeout",
                        self.compaction_timeout
                    ));
                }
                Some(_) => std::thread::sleep(Duration::from_millis(500)),
            }
        }
    }
}

impl Backend for Client {
    fn request(&mut self, request: Value) -> Result<Value, String> {
        match request["op"].as_str().unwrap_or_default() {
            "sql" => Ok(json!({"rows": self.sql(request["sql"].as_str().unwrap_or_default(), &request["settings"])?})),
            "worker" => self.wait_while_compactions_are(&["initiated", "working"]).map(|()| json!({})),
            "cleaner" => self.wait_while_compactions_are(&["ready for cleaning"]).map(|()| json!({})),
            other => Err(format!("the request '{other}' needs a judge, and cannot be sent to HiveServer2")),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // An error can be ignored, because closing the connection also ends the session.
        let _ = self.call("CloseSession", [self.session.clone()]);
    }
}
