//! A script, or Rust code, on the setups in containers.

use hive_acid_suite::hive::Generation::{self, Hive2, Hive3, Hive4};
use hive_acid_suite::script::{Limit, Script, settle};

use crate::judge::{self, Setup, Workspace};
use crate::trial::Trial;

/// Hive 3.1 is first because a `differs` line names the setups that differ from it.
const SHORT_TIER_ORDER: [Setup; Setup::ALL.len()] = [
    Setup::Local(Hive3),
    Setup::Local(Hive2),
    Setup::Local(Hive4),
    Setup::Hdfs,
    Setup::Kerberos,
    Setup::S3,
    Setup::Libhdfs,
    Setup::Hive42,
];

#[derive(Clone)]
pub struct Scenario {
    pub script: Script,
    /// Runs in place of the script's steps.
    code: Option<fn(&mut Workspace)>,
    /// Where it runs, limits aside.
    pub setups: Vec<Setup>,
}

impl Scenario {
    pub fn of_script(script: Script) -> Self {
        let runs = |setup: &Setup| matches!(setup, Setup::Local(_)) || script.runs_on(&setup.to_string());
        Self { setups: Setup::ALL.into_iter().filter(runs).collect(), script, code: None }
    }

    /// `head` has the lines that a script starts with.
    pub fn of_code(name: &str, head: &str, code: fn(&mut Workspace)) -> Self {
        Self { code: Some(code), ..Self::of_script(Script::parse(name, head)) }
    }

    pub fn only_on(self, setups: &[Setup]) -> Self {
        Self { setups: setups.to_vec(), ..self }
    }

    /// Does for a scenario in Rust what a `differs` line does for a script.
    pub fn differs_on(mut self, places: &str) -> Self {
        self.script.add_differences(places);
        self
    }

    fn runs_on(&self, setup: Setup) -> bool {
        let is_built = setup != Setup::Libhdfs || cfg!(feature = "libhdfs");
        let is_lacking = matches!(self.script.limits.get(&setup.generation()), Some(Limit::Lacks(_)));
        self.setups.contains(&setup) && is_built && !is_lacking
    }

    /// `make test` runs a scenario on the first of its setups, on those that its `differs` line names, and on one more Hive
    /// for each other sequence of steps that its `@` and `refused` lines make.
    fn short_tier(&self) -> Vec<Setup> {
        let mut order = SHORT_TIER_ORDER;
        if !order.iter().any(|setup| self.script.differs_on(&setup.to_string())) {
            // Any Hive will do. The name chooses one, so that the three queues are about equally long.
            let hives = Generation::ALL.len();
            order[..hives].rotate_left(self.script.name.bytes().map(usize::from).sum::<usize>() % hives);
        }
        let possible = order.into_iter().filter(|&setup| self.runs_on(setup));
        let mut chosen = Vec::from_iter(possible.clone().filter(|setup| self.script.differs_on(&setup.to_string())));
        if !chosen.is_empty() {
            chosen.extend(possible.clone().take(1));
        }
        for setup in possible {
            let plays_alike = |other: &Setup| self.script.plays_alike(setup.generation(), other.generation());
            if !chosen.iter().any(plays_alike) {
                chosen.push(setup);
            }
        }
        chosen
    }

    pub fn trial(&self, setup: Setup) -> Option<Trial> {
        if !self.runs_on(setup) {
            return None;
        }
        let Self { script, code, .. } = self.clone();
        let limit = script.limits.get(&setup.generation()).cloned();
        let name = format!("{setup}::{}{}", script.name, if limit.is_some() { "::is-refused" } else { "" });
        let trial = Trial::new(name, Some(setup), move || {
            let outcome = judge::with(setup, |hive| {
                let mut workspace = hive.workspace(&script.name);
                match code {
                    Some(code) => code(&mut workspace),
                    None => script.play(&mut workspace),
                }
            });
            settle(outcome, limit.as_ref())
        });
        Some(trial.in_short_tier_if(self.short_tier().contains(&setup)))
    }
}

/// Steps for after any history of `t`: our compactions equal Hive's, and Hive goes on from them with `change`.
pub fn compactions(change: &str) -> String {
    format!(
        "same t\ncompacts-like-hive t minor\nunchanged t\ncompacts-like-hive t major\nrun clean $db.t\nunchanged t\n\
         hive {change}\nsame t\nhive-may-compact t major\nunchanged t"
    )
}
