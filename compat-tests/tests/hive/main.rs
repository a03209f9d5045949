//! hive-acid against real Hive. `make test` builds the images that this needs.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cluster;
mod compare;
mod containers;
mod faults;
mod fixtures;
mod judge;
mod matrix;
mod protocol;
mod random;
mod scenario;
mod steps;
mod workspace;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hive_acid::conformance;
use judge::{Generation, Setup};
use libtest_mimic::{Arguments, Trial};
use scenario::Scenario;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn sorted_entries(directory: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

/// Whether generated files are rewritten, instead of being checked.
fn regenerating() -> bool {
    std::env::var_os("HIVE_ACID_REGENERATE").is_some()
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Each Hive runs one test at a time, and several run side by side.
    arguments.test_threads.get_or_insert(Generation::ALL.len());

    let files = sorted_entries(&repository().join("compat-tests/scenarios"));
    let scenarios: Vec<Scenario> =
        files.iter().map(|path| Scenario::read(path)).chain(protocol::scenarios()).chain(faults::scenarios()).collect();
    let mut trials = vec![matrix::trial(&scenarios)];
    for scenario in scenarios {
        trials.extend(Setup::ALL.into_iter().filter_map(|setup| scenario.trial(setup)));
    }
    for seed in random::seeds() {
        trials.extend(
            Generation::ALL
                .into_iter()
                .filter_map(|generation| random::scenario(seed, generation).trial(Setup::Local(generation))),
        );
    }
    // Writing through Hive 2 is refused, and most of the cases write.
    for ((name, case), generation) in
        conformance::CASES.into_iter().flat_map(|case| [(case, Generation::Hive3), (case, Generation::Hive4)])
    {
        trials.push(Trial::test(format!("hive-{generation}::metastore::{name}"), move || {
            judge::with(Setup::Local(generation), |hive| {
                case(&mut conformance::Subject::on_hive(&hive.metastore(), name))
            })
        }));
    }
    trials.extend(fixtures::trials());

    judge::silence_panics();
    let conclusion = libtest_mimic::run(&arguments, trials);
    judge::stop_all();
    conclusion.exit_code()
}
