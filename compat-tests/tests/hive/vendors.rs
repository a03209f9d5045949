//! A relay that gives an Apache Metastore the calls and the fields of a vendor's, as the vendor's Thrift definition has
//! them. It shows that we speak each interface. What the calls then do is still Apache's, and not the vendor's.

use std::io::{BufReader, BufWriter};
use std::net::{TcpListener, TcpStream};

use hive_acid_suite::hive::Generation;
use hive_metastore_thrift::value::Value;
use serde::{Deserialize, Serialize};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType, TOutputProtocol,
    TType,
};
use thrift::{ApplicationErrorKind, Result};

/// The setting by which a Metastore shows that it has worker pools.
const POOL_SETTING: &str = "hive.compactor.worker.pool.timeout";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vendor {
    /// Apache Hive 1.2, which we refuse.
    Apache12,
    /// HDP 2.6.5: the transactions of Hive 2 behind the catalog calls of Hive 1.2.
    Hdp26,
    /// HDP 3.1.5: Hive 3.1 with some of the catalog calls of Hive 4.
    Hdp31,
    /// CDP before it had `get_latest_txnid_in_conflict`.
    EarlyCdp,
    /// CDP before it had `find_next_compact2`.
    MiddleCdp,
    /// CDP before it had worker pools.
    LateCdp,
}

/// What the relay does with a call.
enum Treatment {
    /// The relay calls this method of the Metastore, with these arguments.
    Forward(String, Value),
    /// The relay answers with this result or declared exception, and does not ask the Metastore.
    Reply(Value),
    /// The relay answers with Thrift's application error of this kind and message.
    Fail(ApplicationErrorKind, String),
}

/// Removes a struct's fields whose ids are above `last`. A server that does not know a field skips it.
fn keep_fields(value: Option<&mut Value>, last: i16) {
    if let Some(Value::Struct(fields)) = value {
        fields.retain(|&id, _| id <= last);
    }
}

/// Returns the fields `ids` of a request as the arguments 1, 2 and so on.
fn spread(mut request: Value, ids: &[i16]) -> Value {
    Value::fields((1..).zip(ids).filter_map(|(position, &id)| Some((position, request.take_field(id)?))))
}

impl Vendor {
    /// Returns the Apache Hive whose transactions are nearest to the vendor's.
    pub fn generation(self) -> Generation {
        match self {
            Self::Apache12 | Self::Hdp26 => Generation::Hive2,
            Self::Hdp31 => Generation::Hive3,
            _ => Generation::Hive4,
        }
    }

    fn lacks(self, method: &str) -> bool {
        let is_before = |first: Self| (self as u8) < (first as u8);
        match method {
            "get_table_req" | "get_table_objects_by_name_req" => is_before(Self::Hdp31),
            "compact2" => is_before(Self::Hdp26),
            _ if method.contains("constraint") || method.ends_with("_key") || method.ends_with("_keys") => {
                is_before(Self::Hdp31)
            }
            "get_latest_txnid_in_conflict" => is_before(Self::MiddleCdp),
            "find_next_compact2" | "mark_refused" => is_before(Self::LateCdp),
            "add_write_ids_to_min_history" => true,
            _ => false,
        }
    }

    fn treat(self, method: &str, mut arguments: Value) -> Treatment {
        let is_late = self == Self::LateCdp;
        match method {
            _ if self.lacks(method) => {
                return Treatment::Fail(
                    ApplicationErrorKind::UnknownMethod,
                    format!("Invalid method name: '{method}'"),
                );
            }
            "alter_table_req" | "alter_partitions_req" | "create_table_req" | "add_write_notification_log"
                if self == Self::Hdp31 =>
            {
                return call_that_apache_3_lacks(method, arguments.take_field(1).unwrap());
            }
            "fire_listener_event" if self == Self::Hdp26 => {
                // HDP has `replace` before the files and their checksums, and Hive 2.3 does not.
                let data = arguments.field_mut(1).and_then(|request| request.field_mut(2)?.field_mut(1)).unwrap();
                *data = spread(data.clone(), &[2, 3]);
            }
            "get_config_value" if arguments.field_mut(1) == Some(&mut Value::text(POOL_SETTING)) => {
                return Treatment::Reply(Value::fields(arguments.take_field(2).map(|fallback| (0, fallback))));
            }
            "show_compact" => keep_fields(arguments.field_mut(1), 0),
            "compact2" => keep_fields(arguments.field_mut(1), if is_late { 8 } else { 6 }),
            "find_next_compact2" => keep_fields(arguments.field_mut(1), 2),
            "commit_txn" if self == Self::EarlyCdp => keep_fields(arguments.field_mut(1), 5),
            _ => {}
        }
        Treatment::Forward(method.to_owned(), arguments)
    }

    /// Removes from a reply the fields that the vendor does not send.
    fn trim(self, method: &str, reply: &mut Value) {
        let entries = reply.field_mut(0).and_then(|result| result.field_mut(1));
        if let ("show_compact", Some(Value::List(_, entries))) = (method, entries) {
            let last = [8, 13, 13, 14, 15, 18][self as usize];
            entries.iter_mut().for_each(|entry| keep_fields(Some(entry), last));
        }
    }

    /// Starts a relay for the Metastore on `port`, and returns the relay's port.
    pub fn imitate(self, port: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let our_port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in listener.incoming().map(std::io::Result::unwrap) {
                std::thread::spawn(move || self.serve(&client, &TcpStream::connect(("127.0.0.1", port))?));
            }
        });
        our_port
    }

    /// Serves one client until either side closes its connection.
    fn serve(self, client: &TcpStream, server: &TcpStream) -> Result<()> {
        let [mut calls, mut replies] =
            [client, server].map(|socket| TBinaryInputProtocol::new(BufReader::new(socket), true));
        loop {
            let (call, arguments) = receive(&mut calls)?;
            let (message_type, body) = match self.treat(&call.name, arguments) {
                Treatment::Forward(name, arguments) => {
                    send(server, &TMessageIdentifier { name, ..call.clone() }, &arguments)?;
                    let (reply, mut body) = receive(&mut replies)?;
                    self.trim(&call.name, &mut body);
                    (reply.message_type, body)
                }
                Treatment::Reply(body) => (TMessageType::Reply, body),
                Treatment::Fail(kind, message) => {
                    (TMessageType::Exception, Value::fields([(1, Value::text(&message)), (2, Value::I32(kind as i32))]))
                }
            };
            send(client, &TMessageIdentifier { message_type, ..call }, &body)?;
        }
    }
}

/// Serves one of HDP 3.1's further calls through the older call that does the same.
fn call_that_apache_3_lacks(method: &str, mut request: Value) -> Treatment {
    let forward = |name: &str, request, ids| Treatment::Forward(name.to_owned(), spread(request, ids));
    match method {
        _ if request == Value::fields([]) => {
            Treatment::Fail(ApplicationErrorKind::ProtocolError, "Required field is unset!".to_owned())
        }
        "alter_table_req" => forward("alter_table_with_environment_context", request, &[2, 3, 4, 5]),
        "alter_partitions_req" => forward("alter_partitions_with_environment_context", request, &[2, 3, 4, 5]),
        // HDP 3.1.5 refuses a transactional table to a client that does not declare that it can write one.
        "create_table_req" if request.field_mut(9).is_none() => {
            Treatment::Reply(Value::fields([(3, Value::fields([(1, Value::text("Processor has no capabilities"))]))]))
        }
        "create_table_req" => forward("create_table_with_constraints", request, &[1, 3, 4, 5, 6, 7, 8]),
        _ => Treatment::Reply(Value::fields([(0, Value::fields([]))])),
    }
}

fn receive(input: &mut dyn TInputProtocol) -> Result<(TMessageIdentifier, Value)> {
    Ok((input.read_message_begin()?, Value::read(input, TType::Struct, 0)?))
}

fn send(socket: &TcpStream, message: &TMessageIdentifier, body: &Value) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut output = TBinaryOutputProtocol::new(BufWriter::new(socket), true);
    output.write_message_begin(message).and_then(|()| body.write(&mut output)).and_then(|()| output.flush())
}
