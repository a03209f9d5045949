//! A proxy between our client and an object store. Trials use it to see each request, and to change it, answer it or
//! leave it unanswered. It keeps the `Host` header, so that a request's signature stays valid.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

/// Starts a proxy for the server on `port`, and returns its URL.
///
/// `hook` gets the first line and the headers of each request, which it may change, and its body. If it returns a
/// status, with any headers on further lines, that is the reply, and the server does not see the request.
pub fn start(port: u16, hook: impl Fn(&mut String, &[u8]) -> Option<String> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let hook = Arc::new(hook);
    std::thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let hook = Arc::clone(&hook);
            std::thread::spawn(move || pass_request(client, port, &*hook));
        }
    });
    url
}

/// Serves one request, and closes the connection.
fn pass_request(
    mut client: TcpStream,
    port: u16,
    hook: &dyn Fn(&mut String, &[u8]) -> Option<String>,
) -> std::io::Result<()> {
    let mut input = BufReader::new(client.try_clone()?);
    let mut head = String::new();
    while input.read_line(&mut head)? > "\r\n".len() {}
    head.truncate(head.trim_end().len());
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    input.read_exact(&mut body)?;
    if let Some(status) = hook(&mut head, &body) {
        return write!(client, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    }
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.write_all(&[head.as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat())?;
    std::io::copy(&mut server, &mut client).map(drop)
}

/// Starts a proxy that has an S3 server take the requests of a GCS client. The XML API of GCS is that of S3, with other
/// names for some headers. The proxy requires a JSON Web Token, but does not verify it.
pub fn imitate_gcs(port: u16) -> String {
    start(port, |head, _| {
        if !head.contains("authorization: Bearer ey") {
            return Some("401 Unauthorized".into());
        }
        *head = head
            .replace("authorization: ", "x-login: ")
            .replace("x-goog-if-generation-match: 0", "if-none-match: *")
            .replace("x-goog-", "x-amz-");
        None
    })
}
