//! A TCP proxy between our client and a judge's Metastore. Trials use it to inject faults: it can cut connections, lose
//! a reply, leave a request unanswered, or change a request's bytes. It does not parse Thrift, so requests are
//! recognized by a sequence of bytes, such as a method's name.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// The connections, and the faults to inject into them.
#[derive(Default)]
struct State {
    /// The clients' sockets since the last cut.
    sockets: Vec<TcpStream>,
    /// The next request that contains these bytes reaches the server, but its reply is lost.
    lose_reply_pattern: Option<&'static [u8]>,
    /// Requests that contain these bytes never reach the server, and get no answer.
    discard_pattern: Option<&'static [u8]>,
    /// Pairs of bytes to find in each request, and bytes to put in their place.
    replacements: Vec<(&'static [u8], &'static [u8])>,
}

/// A running proxy. A client connects to `uri` in place of the Metastore.
pub struct Relay {
    pub uri: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    /// Starts a proxy for the server at `uri`, on a loopback port.
    pub fn to(uri: &str) -> Self {
        Self::at("127.0.0.1:0", uri)
    }

    /// Starts a proxy for the server at `uri`, at a loopback `address`.
    pub fn at(address: &str, uri: &str) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = uri.replace("thrift://", "");
        let relay = Self {
            uri: format!("thrift://localhost:{}", listener.local_addr().unwrap().port()),
            state: Arc::default(),
        };
        let state = Arc::clone(&relay.state);
        std::thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let server = TcpStream::connect(&server).unwrap();
                let state = Arc::clone(&state);
                let [mut replies, mut to_client, kept] =
                    [&server, &client, &client].map(|socket| socket.try_clone().unwrap());
                state.lock().unwrap().sockets.push(kept);
                std::thread::spawn(move || std::io::copy(&mut replies, &mut to_client));
                std::thread::spawn(move || pass_requests(client, server, &state));
            }
        });
        relay
    }

    /// Closes every client's connection, and returns how many were opened since the last cut.
    pub fn cut(&self) -> usize {
        let sockets = std::mem::take(&mut self.state.lock().unwrap().sockets);
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        sockets.len()
    }

    /// Makes the proxy forward the next request that contains these bytes, and disconnect before the reply.
    pub fn lose_reply_to(&self, request: &'static [u8]) {
        self.state.lock().unwrap().lose_reply_pattern = Some(request);
    }

    /// Makes the proxy discard every request that contains these bytes, so that the client waits in vain.
    pub fn hang_at(&self, request: &'static [u8]) {
        self.state.lock().unwrap().discard_pattern = Some(request);
    }

    /// Makes the proxy replace the first occurrence of `bytes` in each request.
    pub fn replace(&self, bytes: &'static [u8], replacement: &'static [u8]) {
        self.state.lock().unwrap().replacements.push((bytes, replacement));
    }

    /// Returns whether the request that `lose_reply_to` named has arrived.
    pub fn has_lost_reply(&self) -> bool {
        self.state.lock().unwrap().lose_reply_pattern.is_none()
    }
}

/// Forwards one client's requests to the server, and injects the faults in `state`.
fn pass_requests(mut client: TcpStream, mut server: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = client.read(&mut buffer)? {
        let request = &buffer[..length];
        let has = |bytes: &[u8]| request.windows(bytes.len()).any(|window| window == bytes);
        if state.lock().unwrap().discard_pattern.is_some_and(has) {
            continue;
        }
        if state.lock().unwrap().lose_reply_pattern.take_if(|bytes| has(bytes)).is_some() {
            client.shutdown(Shutdown::Write)?;
        }
        let mut request = request.to_vec();
        for (bytes, replacement) in &state.lock().unwrap().replacements {
            if let Some(start) = request.windows(bytes.len()).position(|window| window == *bytes) {
                request.splice(start..start + bytes.len(), replacement.iter().copied());
            }
        }
        server.write_all(&request)?;
    }
    server.shutdown(Shutdown::Write)
}
