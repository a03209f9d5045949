//! This module finds the delegation tokens with which a process in a YARN container logs in without a Kerberos ticket.
//! Oozie, Spark and MapReduce put them in a file, and name that file in an environment variable.

use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hadoop_native::security::user::{Credentials, SerializedFormat, Token};

use crate::{At, Error, Result};

/// The environment variable that names the files of tokens, separated by commas.
pub const TOKEN_FILE_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
/// What precedes the token in a file of one token with an empty alias: the magic, the version 0, the number of tokens,
/// and the length of the alias. Such a file ends with the number of its secret keys, 0. The library encodes only whole
/// files, so a single token is encoded as one of those.
const FILE_START: &[u8] = b"HDTS\0\x01\0";

/// One of Hadoop's delegation tokens. Its `Debug` output shows only its kind.
#[derive(Clone)]
pub struct DelegationToken(pub Token);

impl fmt::Debug for DelegationToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.kind())
    }
}

impl DelegationToken {
    /// The kind of the tokens of the Metastore and of HiveServer2.
    pub const HIVE: &str = "HIVE_DELEGATION_TOKEN";
    /// The kind of a NameNode's tokens.
    pub const HDFS: &str = "HDFS_DELEGATION_TOKEN";

    /// Reads all the tokens of this process. As in Hadoop, a file that does not exist has none.
    pub fn all() -> Result<Vec<Self>> {
        let paths = std::env::var(TOKEN_FILE_VARIABLE).unwrap_or_default();
        let mut tokens = Vec::new();
        for path in paths.split(',').map(|path| Path::new(path.trim())).filter(|path| path.exists()) {
            let unreadable = |error| Error::invalid(format_args!("cannot read {TOKEN_FILE_VARIABLE}: {error}"));
            tokens.extend(Token::read_token_file(path).map_err(unreadable).at(path.display())?.into_iter().map(Self));
        }
        Ok(tokens)
    }

    /// Returns the first token of this process that has `kind` and a service for which `is_wanted` holds.
    pub fn find(kind: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Option<Self>> {
        Ok(Self::all()?.into_iter().find(|Self(token)| token.kind() == kind && is_wanted(token.service())))
    }

    /// Parses the text that Hadoop's `Token.encodeToUrlString` gives.
    pub fn from_text(text: &str) -> Result<Self> {
        let file = BASE64_URL_SAFE_NO_PAD.decode(text).map(|token| [FILE_START, &token, &[0]].concat());
        let token = file.ok().and_then(|file| Credentials::from_bytes(&file).ok()?.tokens().first().cloned());
        token.map(Self).ok_or_else(|| Error::failed("the server's delegation token is malformed"))
    }

    /// Encodes the token as Hadoop's `Token.encodeToUrlString` does. The text is a secret.
    pub fn to_text(&self) -> String {
        let mut credentials = Credentials::new();
        credentials.add_token("", self.0.clone());
        let file = credentials.to_bytes(SerializedFormat::Writable);
        BASE64_URL_SAFE_NO_PAD.encode(&file[FILE_START.len()..file.len() - 1])
    }

    /// Returns the principal or the user for whom the token was issued.
    pub fn owner(&self) -> Option<String> {
        // The identifier starts with a version, and then has the owner as Hadoop's `Text`, whose length takes a second
        // byte from 128 on.
        let (length, rest) = match self.0.identifier() {
            [0, 0x8f, length, rest @ ..] | [0, length @ 0..0x80, rest @ ..] => (usize::from(*length), rest),
            _ => return None,
        };
        String::from_utf8(rest.get(..length)?.to_vec()).ok()
    }
}
