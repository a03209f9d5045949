//! Has Hive write the tables in `fixtures/` again, from their `steps.txt`. Under `make fixtures`, the result replaces
//! each fixture. In any other run, the trials check that Hive still gives the stored answers. The same steps also serve
//! as histories on which our compactions are compared with Hive's.

use std::fs;
use std::path::Path;

use hive_acid_suite::compare::vectorized;
use hive_acid_suite::files::{copy, hive_fixtures};
use hive_acid_suite::hive::Generation;
use hive_acid_suite::script::Script;
use hive_acid_suite::workspace::json_lines;

use crate::judge::Workspace;
use crate::regenerating;
use crate::scenario::{Scenario, compactions};
use crate::setup::Setup;
use crate::trial::Trial;

/// Returns, for each fixture, a compaction trial on every Hive and a trial on the Hive that wrote it.
pub fn trials() -> Vec<Trial> {
    let trial = |folder: std::path::PathBuf| {
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        let generation = writer_of(&folder);
        Trial::on(Setup::Local(generation), &format!("fixtures::{name}"), move |hive| {
            remake(&mut hive.workspace(&name.replace('.', "_")), &folder);
        })
    };
    hive_fixtures()
        .flat_map(|folder| Generation::ALL.into_iter().filter_map(compaction(&folder)).chain([trial(folder)]))
        .collect()
}

/// Returns the Hive that wrote a fixture, whose folder is named `hive-VERSION-NAME`.
fn writer_of(folder: &Path) -> Generation {
    Generation::parse(folder.file_name().unwrap().to_str().unwrap().split('-').nth(1).unwrap())
}

/// Returns a function that makes a fixture's compaction trial for one Hive. The trial proves that we compact the
/// fixture's history into the same events as that Hive. `make test` runs it only on the Hive that wrote the fixture.
fn compaction(folder: &Path) -> impl Fn(Generation) -> Option<Trial> + use<> {
    let name = format!("compact-{}", folder.file_name().unwrap().to_str().unwrap().replace('.', "_"));
    let steps = fs::read_to_string(folder.join("steps.txt")).unwrap();
    let writer = writer_of(folder);
    move |generation| {
        let first_column = steps.split(['(', ' ']).nth(5).unwrap();
        let buckets = format!("CLUSTERED BY ({first_column}) INTO 1 BUCKETS $acid");
        let needs_buckets = generation == Generation::Hive2 && !steps.contains("CLUSTERED BY");
        let steps = if needs_buckets { steps.replace("$acid", &buckets) } else { steps.clone() };
        let script = format!(
            "set hive.cbo.enable false\n{steps}{}",
            compactions(&format!("DELETE FROM t WHERE hash({first_column}) % 2 = 1"))
        );
        let trial = Scenario::of_script(Script::parse(&name, &script)).trial(Setup::Local(generation))?;
        Some(trial.in_short_tier_if(generation == writer))
    }
}

/// Proves that a fixture's steps still give its stored answer in Hive. Under `make fixtures`, rewrites the fixture.
fn remake(workspace: &mut Workspace, folder: &Path) {
    Script::parse("steps", &fs::read_to_string(folder.join("steps.txt")).unwrap()).play(workspace);
    let row_ids = workspace.has_row_ids("t");
    let mut answer: Vec<String> =
        workspace.hive_objects("t", None, row_ids, &vectorized(false)).iter().map(|row| format!("{row}\n")).collect();
    answer.sort();
    if regenerating() {
        fs::write(folder.join("answer.jsonl"), answer.concat()).unwrap();
        fs::write(folder.join("flags.txt"), workspace.scan_flags("t").join("\n") + "\n").unwrap();
        let _ = fs::remove_dir_all(folder.join("table"));
        return copy(&workspace.location("t"), &folder.join("table"));
    }
    // Row ids are not compared, because in Hive 2 they depend on the transactions of all earlier tests.
    let values = |text: &str| {
        json_lines(text)
            .into_iter()
            .map(|mut row| {
                row.as_object_mut().unwrap().remove("row__id");
                row
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(values(&answer.concat()), values(&fs::read_to_string(folder.join("answer.jsonl")).unwrap()));
}
