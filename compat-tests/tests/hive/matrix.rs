//! Generates `docs/compatibility.md` from the scenarios' header lines. Each cell of that matrix is a trial of this
//! suite, or says why there is none.

use hive_acid_suite::files::repository;
use hive_acid_suite::script::Limit;

use crate::scenario::Scenario;
use crate::setup::Setup;
use crate::trial::Trial;

/// The text of the page above the first table.
const HEAD: &str = "\
# Compatibility

<!-- Made by `make compatibility` from the scenarios in compat-tests/. Do not edit. -->

Each **yes** is a test that `make test-all` runs against that Hive, built from Apache's jars. Each **refused** is a test
that we give an error there. Other words say why that Hive is not asked, and an empty cell is not tested. A table leaves out
the features that none of its columns tests.
";

/// The tables of the page: the text above each, and how many of the next setups are its columns.
const TABLES: [(&str, usize); 4] = [
    (
        "## Apache Hive\n\nThe tables are on a local file system. Hive runs MapReduce, and its Metastore uses Derby, except \
         where the heading\nnames Tez, which runs in local mode, or PostgreSQL.",
        7,
    ),
    (
        "## Vendors' Metastores\n\n**These are imitations.** A relay gives the Metastore of Apache Hive 2.3, 3.1 or 4.1 the \
         calls and fields of the vendor's\nThrift definition. The Hive that reads, writes and compacts beside us is Apache's.",
        5,
    ),
    (
        "## HDFS\n\nHDFS is 3.4.1, with two NameNodes and a KMS. In the last two columns Hive is 3.1, and a MIT KDC guards \
         everything.\n`make release-check` runs the last, in which we use libhdfs.",
        5,
    ),
    (
        "## Object stores\n\n**These are emulators.** S3 is SeaweedFS. GCS is SeaweedFS behind a relay that renames Google's \
         headers, and Hive 3.1 reads\nits objects through S3A. Azure is Azurite, which Hive cannot use, so the embedded \
         warehouse does.",
        4,
    ),
];

/// Returns the table whose columns are these rows of `Setup::TABLE`.
fn table(scenarios: &[Scenario], columns: &[(Setup, &str, &str)]) -> String {
    let row = |Scenario { script, setups, .. }: &Scenario| {
        let cells = Vec::from_iter(columns.iter().map(|(setup, ..)| match script.limits.get(&setup.generation()) {
            _ if !setups.contains(setup) => "",
            None => "yes",
            Some(Limit::Refused(_)) => "refused",
            Some(Limit::Lacks(reason)) => reason,
        }));
        assert!(!script.feature.is_empty(), "{} names no feature", script.name);
        (!cells.concat().is_empty()).then(|| format!("| {} | {} |\n", script.feature, cells.join(" | ")))
    };
    let mut rows = Vec::from_iter(scenarios.iter().filter_map(row));
    rows.sort();
    let headings = Vec::from_iter(columns.iter().map(|(.., heading)| *heading)).join(" | ");
    format!("| Feature | {headings} |\n|---|{}\n{}", "---|".repeat(columns.len()), rows.concat())
}

/// Returns the trial which proves that the committed page matches the scenarios. Under `make compatibility`, the trial
/// rewrites the page first.
pub fn trial(scenarios: &[Scenario]) -> Trial {
    let mut text = HEAD.to_owned();
    let mut columns = Setup::TABLE.as_slice();
    for (introduction, width) in TABLES {
        text += &format!("\n{introduction}\n\n{}", table(scenarios, columns.split_off(..width).unwrap()));
    }
    assert!(columns.is_empty());
    let path = repository().join("docs/compatibility.md");
    Trial::without_hive("the-compatibility-matrix-is-current", move || {
        if crate::regenerating() {
            std::fs::write(&path, &text).unwrap();
        }
        let is_current = std::fs::read_to_string(path).unwrap() == text;
        assert!(is_current, "docs/compatibility.md is stale: run `make compatibility`");
    })
}
