//! This crate holds the fuzz targets, which feed arbitrary bytes to the parsers of `hive-acid`. `fuzz/run` drives them
//! with libFuzzer, and `tests/bad_input.rs` replays their samples and the failing inputs that were found.
#![allow(missing_docs, clippy::unwrap_used)]

pub mod samples;

use std::io::{
    Cursor, Read, Write, {self},
};
use std::sync::Arc;

use bytes::Bytes;
use hive_acid::ValidIds;
use hive_acid::layout::{DirectoryName, FileName};
use hive_acid::partitions::{parse_partition_name, partition_name};
use hive_acid_metastore::{Login, log_in};
use hive_acid_orc::{Fetched, Field, FileTail, Form, Projection, ReadOptions, Scalar, Stripe, TailStep, Type};

/// A fuzz target. It panics if it finds a bug, and returns `Some` if the parser accepted the input.
pub type Target = fn(&[u8]) -> Option<()>;

/// Every target, with the name by which `FUZZ_TARGET` chooses it.
pub const TARGETS: [(&str, Target); 6] =
    [("orc", orc), ("names", names), ("ids", ids), ("types", types), ("sasl", sasl), ("hiveql", hiveql)];

/// The number of batches to decode from each selection. There must be a limit, because a valid file of a few bytes can
/// hold billions of rows.
const MAX_BATCHES: usize = 3;

/// Returns the paths of the first 40 columns of `ty`, nested ones included.
fn paths_in(ty: &Type) -> Vec<Vec<usize>> {
    let child_paths = |(at, child)| paths_in(child).into_iter().map(move |path| [vec![at], path].concat());
    std::iter::once(Vec::new()).chain(ty.children().into_iter().enumerate().flat_map(child_paths)).take(40).collect()
}

/// Reads the input as an ORC file: its statistics, and the indexes and first rows of two stripes. Every decoded array
/// must pass Arrow's validation.
fn orc(input: &[u8]) -> Option<()> {
    let TailStep::Done(tail) = FileTail::parse(input.len() as u64, input).ok()? else { return None };
    let tail: Arc<FileTail> = tail.into();
    let file = Bytes::copy_from_slice(input);
    let fetched = match input.len() % 5 {
        0 => Fetched::on_demand(move |range| Ok(file.slice(range.start as usize..range.end as usize))),
        _ => Fetched::from_iter([(0, file)]),
    };
    let projection = Projection::new(tail.schema(), &[&[]]).unwrap();
    let paths = paths_in(tail.schema());
    let paths = Vec::from_iter(paths.iter().map(Vec::as_slice));
    let mut options = ReadOptions::default();
    options.form = [Form::Stored, Form::Presented, Form::PresentedNanos][input.len() % 3];
    options.batch_rows = 50;
    options.keeps_dictionaries = input.len().is_multiple_of(2);
    options.decompresses_ahead = input.len().is_multiple_of(7);
    paths.iter().for_each(|path| drop((tail.statistics(path), tail.stripe_statistics(0, path))));
    for number in 0..tail.stripes().len().min(2) {
        let stripe = Stripe::parse(&tail, number, &fetched).ok()?;
        let mut selections = vec![stripe.select_all(&projection).ok()?];
        if let Some(index) = stripe.row_index(&projection, &paths, &fetched).ok()? {
            for path in &paths {
                let filter = index.bloom_filter(0, path);
                drop((index.statistics(0, path), filter.map(|filter| filter.may_contain(&Scalar::Integer(1)))));
            }
            selections.push(stripe.select(&projection, &index, |group| group % 2 == 1).ok()?);
        }
        for batch in
            selections.into_iter().flat_map(|selection| selection.decode(fetched.clone(), &options).take(MAX_BATCHES))
        {
            batch.ok()?.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        }
    }
    Some(())
}

/// Parses the input as the name of an ACID directory, a partition and a data file. A directory's name must survive a
/// round trip, and a partition's must keep one path segment for each column.
fn names(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let directory = DirectoryName::parse(text).ok().flatten().map(|name| {
        assert_eq!(DirectoryName::parse(&name.to_string()).unwrap(), Some(name));
    });
    let partition = parse_partition_name(text).map(|pairs| {
        let name = partition_name(pairs.iter().map(|(column, value)| (column.as_str(), value.as_str())));
        assert!(name.split('/').count() == pairs.len() && name.split('/').all(|part| part.contains('=')), "{name}");
    });
    directory.or(partition).or(FileName::parse(text).map(drop))
}

/// Parses the input as a list of valid ids, which must survive a round trip and exclude its open and aborted ids.
fn ids(input: &[u8]) -> Option<()> {
    let ids: ValidIds = str::from_utf8(input).ok()?.parse().ok()?;
    assert_eq!(ids.to_string().parse::<ValidIds>().unwrap(), ids);
    assert!(ids.open().chain(ids.aborted()).all(|id| !ids.is_valid(id)));
    Some(())
}

/// Parses the input as a column list and as a Hive type. A type must survive a round trip.
fn types(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let columns = Field::parse_list(text).ok().map(drop);
    let ty = text.parse::<Type>().ok().map(|ty| assert_eq!(ty.to_string().parse::<Type>().unwrap(), ty));
    ty.or(columns)
}

/// An in-memory server that replies with fixed bytes, and discards what it is sent.
struct Server(Cursor<Vec<u8>>);

impl Read for Server {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Server {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes the input as a server's side of a SASL PLAIN connection. This covers Kerberos too, which uses the same frames
/// and leaves their contents to the system's library.
fn sasl(input: &[u8]) -> Option<()> {
    let login = Login::Password { user: "user".into(), password: "password".into() };
    let mut stream = log_in(&login, "host", Box::new(Server(Cursor::new(input.to_vec())))).ok()?;
    let mut replies = Vec::new();
    drop(stream.read_to_end(&mut replies));
    assert!(replies.len() < input.len());
    Some(())
}

/// Splits the input as a HiveQL script, and parses each of its statements.
fn hiveql(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    hive_acid_sql::ends_statement(text);
    let statements = hive_acid_sql::split_script(text, &[("day".into(), "2024-03-01".into())]).ok()?;
    let parsed =
        statements.iter().filter(|statement| hive_acid_sql::check_script(std::slice::from_ref(statement)).is_ok());
    (parsed.map(ToString::to_string).map(|name| name.len()).sum::<usize>() > 0).then_some(())
}
