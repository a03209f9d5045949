//! Runs the three scripts of `cartershanklin/hive-scd-examples` in Hive and in hive-acid, and compares their tables. The
//! scripts are not part of this project, so `make outside` names a checkout of them in `HIVE_ACID_SCD_EXAMPLES`.

use std::path::{Path, PathBuf};
use std::process::Command;

use hive_acid_suite::hive::Generation;
use serde_json::Value;

use crate::judge::Judge;
use crate::setup::Setup;
use crate::trial::Trial;

/// The directory in which the scripts expect their data.
const STAGED_DATA: &str = "/tmp/merge_data";

/// Returns the trial if a checkout is named, and otherwise no trial.
pub fn trials() -> Vec<Trial> {
    let Some(checkout) = std::env::var_os("HIVE_ACID_SCD_EXAMPLES").map(PathBuf::from) else { return Vec::new() };
    vec![Trial::on(Setup::Local(Generation::Hive3), "scd-examples", move |judge| compare(judge, &checkout))]
}

fn compare(judge: &Judge, checkout: &Path) {
    let mut workspace = judge.workspace("scd");
    // Hive's container cannot see the staged directory, so Hive alone runs the scripts with the path of this copy.
    let data = workspace.scratch().join("merge_data");
    assert!(Command::new("cp").arg("-r").arg(checkout.join("merge_data")).arg(&data).status().unwrap().success());
    std::os::unix::fs::symlink(&data, STAGED_DATA).expect("the scripts need /tmp/merge_data, which exists already");
    let _removes_the_link = tempfile::TempPath::try_from_path(STAGED_DATA).unwrap();
    for number in 1..=3 {
        let file = checkout.join(format!("hive_type{number}_scd.sql"));
        let query = format!("SELECT * FROM type{number}_test.contacts_target");
        let sorted = |mut rows: Vec<Value>| {
            rows.sort_by_cached_key(Value::to_string);
            rows
        };
        let script = std::fs::read_to_string(&file).unwrap().replace(STAGED_DATA, data.to_str().unwrap());
        let script = Vec::from_iter(script.lines().filter_map(|line| line.split("--").next())).join("\n");
        script.trim_end().split_terminator(';').for_each(|statement| drop(workspace.hive.sql(statement.trim())));
        let expected = sorted(workspace.hive.sql(&query));
        assert!(expected.len() >= 1100, "Hive's table has only {} rows", expected.len());

        workspace.hive.sql(&format!("DROP TABLE type{number}_test.contacts_target"));
        workspace.run(&["sql", "-f", file.to_str().unwrap()]);
        assert!(sorted(workspace.hive.sql(&query)) == expected, "{} gives another table", file.display());
    }
}
