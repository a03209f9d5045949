//! Has Hive write the tables in `fixtures/` again. Without `make fixtures`, it checks that Hive still gives their
//! answers.

use std::fs;
use std::path::Path;

use libtest_mimic::Trial;

use crate::compare::vectorized;
use crate::judge::{self, Generation, Setup};
use crate::scenario::Scenario;
use crate::workspace::{Workspace, json_lines};
use crate::{regenerating, repository, sorted_entries};

pub fn trials() -> Vec<Trial> {
    let trial = |folder: std::path::PathBuf| {
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        let generation = Generation::parse(name.split('-').nth(1).unwrap());
        Trial::test(format!("hive-{generation}::fixtures::{name}"), move || {
            judge::with(Setup::Local(generation), |hive| {
                remake(&mut Workspace::new(hive, &name.replace('.', "_")), &folder)
            })
        })
    };
    sorted_entries(&repository().join("fixtures")).into_iter().filter(|path| path.is_dir()).map(trial).collect()
}

fn remake(workspace: &mut Workspace, folder: &Path) {
    Scenario::read(&folder.join("steps.txt")).play(workspace);
    let row_ids = workspace.has_row_ids("t");
    let mut answer: Vec<String> =
        workspace.hives_objects("t", None, row_ids, &vectorized(false)).iter().map(|row| format!("{row}\n")).collect();
    answer.sort();
    if regenerating() {
        fs::write(folder.join("answer.jsonl"), answer.concat()).unwrap();
        fs::write(folder.join("flags.txt"), workspace.description("t").join("\n") + "\n").unwrap();
        let _ = fs::remove_dir_all(folder.join("table"));
        return copy(&workspace.location("t"), &folder.join("table"));
    }
    // In Hive 2 the ids depend on the transactions of all the tests before.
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

pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in
        sorted_entries(from).into_iter().filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.'))
    {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() { copy(&path, &target) } else { fs::write(target, fs::read(path).unwrap()).unwrap() }
    }
}
