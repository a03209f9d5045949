//! A test that is written once and runs on every generation. `compat-tests/README.md` describes the files.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use libtest_mimic::Trial;

use crate::judge::{self, Generation, Setup};
use crate::steps::Player;
use crate::workspace::Workspace;

#[derive(Clone)]
pub enum Limit {
    /// Hive, or our copy of it, cannot do this, for this reason.
    Lacks(String),
    /// We refuse it, with an error that has these words.
    Refused(String),
}

#[derive(Clone)]
pub enum Body {
    Steps(Vec<String>),
    Code(fn(&mut Workspace)),
}

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    /// Its row in the compatibility matrix.
    pub feature: String,
    pub limits: BTreeMap<Generation, Limit>,
    /// Where it runs, limits aside.
    pub setups: Vec<Setup>,
    pub body: Body,
}

impl Scenario {
    pub fn read(path: &Path) -> Self {
        Self::parse(path.file_stem().unwrap().to_str().unwrap(), &std::fs::read_to_string(path).unwrap())
    }

    pub fn parse(name: &str, text: &str) -> Self {
        let (mut feature, mut limits, mut steps) = (String::new(), BTreeMap::new(), Vec::new());
        let mut setups = Vec::from(Generation::ALL.map(Setup::Local));
        for line in text.replace("\n  ", " ").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split_once(' ') {
                Some(("feature", text)) => feature = text.to_owned(),
                Some(("also", "clusters")) => setups = Setup::ALL.into(),
                Some((kind @ ("lacks" | "refused"), rest)) => {
                    let (generations, text) = rest.split_once(' ').unwrap();
                    let limit =
                        if kind == "lacks" { Limit::Lacks(text.to_owned()) } else { Limit::Refused(text.to_owned()) };
                    limits.extend(
                        generations.split(',').map(|generation| (Generation::parse(generation), limit.clone())),
                    );
                }
                _ => steps.push(line.to_owned()),
            }
        }
        Self { name: name.to_owned(), feature, limits, setups, body: Body::Steps(steps) }
    }

    pub fn play(&self, workspace: &mut Workspace) {
        match &self.body {
            Body::Code(test) => test(workspace),
            Body::Steps(steps) => {
                let mut player = Player::new(workspace);
                for (number, step) in steps.iter().enumerate() {
                    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| player.play(step))) {
                        let before = steps[..number].join("\n");
                        panic!(
                            "{}\n\nin {}, at: {step}\n\nafter:\n{before}",
                            judge::message(panic.as_ref()),
                            self.name
                        );
                    }
                }
            }
        }
    }

    /// A refusal is tested too: the scenario must fail, and with that error.
    pub fn trial(&self, setup: Setup) -> Option<Trial> {
        let refusal = match self.limits.get(&setup.generation()) {
            _ if !self.setups.contains(&setup) => return None,
            Some(Limit::Lacks(_)) => return None,
            Some(Limit::Refused(words)) => Some(words.clone()),
            None => None,
        };
        let (scenario, suffix) = (self.clone(), if refusal.is_some() { "::is-refused" } else { "" });
        Some(Trial::test(format!("{setup}::{}{suffix}", self.name), move || {
            let outcome = judge::with(setup, |hive| scenario.play(&mut Workspace::new(hive, &scenario.name)));
            let is_refusal = |message: &str, words: &str| {
                message
                    .split("\n\n")
                    .next()
                    .is_some_and(|error| error.contains(words) && error.contains("is not supported"))
            };
            match (outcome, refusal) {
                (Ok(()), Some(_)) => Err("it passes, but is declared as refused".into()),
                (Err(failure), Some(words)) if is_refusal(failure.message().unwrap_or_default(), &words) => Ok(()),
                (outcome, _) => outcome,
            }
        }))
    }
}
