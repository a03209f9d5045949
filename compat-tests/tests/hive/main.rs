//! hive-acid against real Hive. `make test` builds the images that this needs.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod appending;
mod bank;
mod cluster;
mod compacting;
mod containers;
mod exporting;
mod fixtures;
mod formats;
mod ingesting;
mod judge;
mod kafka;
mod killing;
mod manual;
mod matrix;
mod migrating;
mod mixed;
mod operators;
mod probes;
mod protocol;
mod python;
mod random;
mod readers;
mod relay;
mod scenario;
mod storage;
mod writing;

use std::process::ExitCode;

use hive_acid::conformance;
use hive_acid_suite::hive::Generation;
use hive_acid_suite::script::{Script, silence_panics};
use judge::Setup;
use libtest_mimic::{Arguments, Trial};
use scenario::Scenario;

/// Whether generated files are rewritten, instead of being checked.
fn regenerating() -> bool {
    std::env::var_os("HIVE_ACID_REGENERATE").is_some()
}

fn main() -> ExitCode {
    if storage::check_if_asked() {
        return ExitCode::SUCCESS;
    }
    let mut arguments = Arguments::from_args();
    // Each Hive runs one test at a time, and several run side by side.
    arguments.test_threads.get_or_insert(Generation::ALL.len());

    let in_rust = [
        vec![bank::scenario(), exporting::scenario(), python::scenario(), killing::scenario()],
        migrating::scenarios(),
        writing::scenarios(),
        appending::scenarios(),
        ingesting::scenarios(),
        compacting::scenarios(),
        operators::scenarios(),
        protocol::scenarios(),
        access::scenarios(),
        storage::scenarios(),
    ]
    .concat();
    let scenarios: Vec<Scenario> = Script::all().map(Scenario::of_script).chain(in_rust).collect();
    let mut trials = vec![matrix::trial(&scenarios)];
    for scenario in scenarios {
        trials.extend(Setup::ALL.into_iter().filter_map(|setup| scenario.trial(setup)));
    }
    for seed in random::seeds() {
        for generation in Generation::ALL {
            let scenarios = [random::scenario(seed, generation), mixed::scenario(seed, generation)];
            trials.extend(scenarios.iter().filter_map(|scenario| scenario.trial(Setup::Local(generation))));
        }
    }
    let everywhere = |case| Generation::ALL.map(|generation| (case, generation));
    for ((name, case), generation) in conformance::CASES.into_iter().flat_map(everywhere) {
        trials.push(Trial::test(format!("hive-{generation}::metastore::{name}"), move || {
            Ok(judge::with(Setup::Local(generation), |hive| {
                case(&mut conformance::Subject::on_hive(&hive.metastore(), name))
            })?)
        }));
    }
    trials.extend(fixtures::trials());
    trials.extend(formats::trials());
    trials.extend(manual::trials());
    trials.push(killing::trial());
    trials.extend(exporting::trials());
    trials.extend(python::spark_trials());

    silence_panics();
    let conclusion = libtest_mimic::run(&arguments, trials);
    judge::stop_all();
    kafka::stop();
    conclusion.exit_code()
}
