//! This module reads Java's key stores in the formats JKS and JCEKS. Hadoop's credential providers keep passwords in
//! JCEKS, for which no crate exists, and JKS is the same format without secret keys.
//!
//! A store is a list of entries and a SHA-1 digest. Certificates are in the clear, so the password serves only to check
//! the digest. A secret key is a serialized Java object, encrypted by `PBEWithMD5AndTripleDES`.

use std::collections::BTreeMap;

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use jaded::{Content, Parser, PrimitiveType, Value};
use md5::{Digest, Md5};
use sha1::Sha1;

use crate::{Error, Result};

const MAGIC_NUMBERS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
/// The text that Java hashes between the password and the store.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const DIGEST_BYTES: usize = 20;
/// Java's limit on the iterations that derive a key.
const MAX_ITERATIONS: u32 = 5_000_000;
// The tags of the entries.
const PRIVATE_KEY: u32 = 1;
const CERTIFICATE: u32 = 2;
const SECRET_KEY: u32 = 3;

/// The certificates and the secret keys of a store. Private keys are skipped.
#[derive(Default)]
pub struct KeyStore {
    /// Every certificate in DER, those of the private keys' chains included.
    pub certificates: Vec<Vec<u8>>,
    /// The parameters and the encrypted bytes of each secret key, by its alias.
    sealed_keys: BTreeMap<String, [Vec<u8>; 2]>,
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    input.split_off(..length)
}

fn number(input: &mut &[u8], length: usize) -> Option<u32> {
    Some(take(input, length)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
}

/// Reads bytes that follow their length, which has `length_bytes`.
fn counted<'a>(input: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = number(input, length_bytes)?;
    take(input, length as usize)
}

/// Reads one serialized Java object, and returns those of its fields `names` that are arrays of bytes.
fn byte_fields(input: &mut &[u8], names: &[&str]) -> Option<Vec<Vec<u8>>> {
    let Content::Object(Value::Object(object)) = Parser::new(input).ok()?.read().ok()? else { return None };
    let byte = |item: &PrimitiveType| if let PrimitiveType::Byte(byte) = item { Some(*byte) } else { None };
    let bytes = |name: &&str| object.get_field(name)?.primitive_array()?.iter().map(byte).collect();
    Some(names.iter().filter_map(bytes).collect())
}

impl KeyStore {
    /// Whether a file starts as a JKS or a JCEKS store does.
    pub fn is_one(file: &[u8]) -> bool {
        MAGIC_NUMBERS.iter().any(|magic| file.starts_with(magic))
    }

    /// Parses a store, and checks its digest if there is a password. Java also skips the check without one.
    pub fn parse(file: &[u8], password: Option<&str>) -> Result<Self> {
        let (entries, digest) = file.split_at(file.len().saturating_sub(DIGEST_BYTES));
        let matches = |password: &str| {
            let password = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes));
            Sha1::digest([&password, DIGEST_SALT, entries].concat())[..] == *digest
        };
        let store = (Self::is_one(file) && password.is_none_or(matches)).then(|| Self::read_entries(entries));
        store.flatten().ok_or_else(|| Error::invalid("the key store is damaged, or its password is wrong"))
    }

    fn read_entries(mut input: &[u8]) -> Option<Self> {
        let input = &mut input;
        let mut store = Self::default();
        take(input, 4)?;
        let names_certificate_types = number(input, 4)? == 2;
        for _ in 0..number(input, 4)? {
            let tag = number(input, 4)?;
            let alias = String::from_utf8_lossy(counted(input, 2)?).into_owned();
            let _creation_time = take(input, 8)?;
            let certificates = match tag {
                PRIVATE_KEY => counted(input, 4).and_then(|_| number(input, 4))?,
                CERTIFICATE => 1,
                SECRET_KEY => {
                    let fields = byte_fields(input, &["encodedParams", "encryptedContent"])?;
                    store.sealed_keys.insert(alias, fields.try_into().ok()?);
                    0
                }
                _ => return None,
            };
            for _ in 0..certificates {
                if names_certificate_types {
                    counted(input, 2)?;
                }
                store.certificates.push(counted(input, 4)?.to_vec());
            }
        }
        Some(store)
    }

    /// Decrypts the secret that `hadoop credential create` has stored under `alias`, if there is one.
    pub fn secret(&self, alias: &str, password: &str) -> Result<Option<String>> {
        let unreadable = || Error::invalid(format_args!("the entry {alias} of the key store cannot be decrypted"));
        let sealed = self.sealed_keys.get(&alias.to_lowercase());
        sealed.map(|[parameters, encrypted]| unseal(parameters, encrypted, password).ok_or_else(unreadable)).transpose()
    }
}

/// Decrypts a secret key. `parameters` is the DER sequence of an 8-byte salt and a number of iterations.
fn unseal(mut parameters: &[u8], encrypted: &[u8], password: &str) -> Option<String> {
    take(&mut parameters, 4)?;
    let mut salt = take(&mut parameters, 8)?.to_vec();
    take(&mut parameters, 2)?;
    let length = parameters.len();
    let iterations = number(&mut parameters, length).filter(|count| (1..=MAX_ITERATIONS).contains(count))?;
    if salt[..4] == salt[4..] {
        salt[..4].reverse();
    }
    let derive = |half: &[u8]| {
        let hash = |bytes: &[u8]| Md5::new().chain_update(bytes).chain_update(password).finalize();
        (1..iterations).fold(hash(half), |digest, _| hash(&digest))
    };
    let derived = Vec::from_iter(salt.chunks(4).flat_map(derive));
    let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&derived[..24], &derived[24..]).ok()?;
    let mut buffer = encrypted.to_vec();
    let mut object = cipher.decrypt_padded::<Pkcs7>(&mut buffer).ok()?;
    // Hadoop stores a `SecretKeySpec`, and `keytool -importpass` a `KeyRep`.
    String::from_utf8(byte_fields(&mut object, &["key", "encoded"])?.pop()?).ok()
}
