//! Turns a scenario into one trial for each setup that it runs on, and chooses which of those trials `make test` runs.
//! A scenario is either a file in `scenarios/` or a Rust function with the same header lines.

use hive_acid_suite::hive::Generation::{self, Hive2, Hive3, Hive4};
use hive_acid_suite::script::{Limit, Script, check_refusal};

use crate::judge::{self, Workspace};
use crate::setup::Setup;
use crate::trial::Trial;

/// A scenario's name chooses its Hive in `make test` from these, so that the three queues are about equally long. Hive 3
/// has fewer turns, because many scenarios run on it alone.
const TURNS: [Generation; 5] = [Hive2, Hive4, Hive3, Hive2, Hive4];

/// A test that runs on several setups, in a new database on each.
#[derive(Clone)]
pub struct Scenario {
    pub script: Script,
    /// The function that runs in place of the script's steps, for a scenario in Rust.
    code: Option<fn(&mut Workspace)>,
    /// The setups that the scenario is meant for, including those that its `lacks` line skips.
    pub setups: Vec<Setup>,
    is_long: bool,
}

impl Scenario {
    /// Creates a scenario that runs on each generation of Hive with local files, and on the setups in its `also` line.
    pub fn of_script(script: Script) -> Self {
        let runs = |setup: &Setup| match setup {
            Setup::Local(_) => true,
            Setup::Imitated(_) => script.runs_on("vendors"),
            Setup::Tez(_) => script.runs_on("tez"),
            _ => script.runs_on(&setup.to_string()),
        };
        Self { setups: Setup::all().filter(runs).collect(), script, code: None, is_long: false }
    }

    /// Creates a scenario in Rust. `head` holds the header lines that a scenario file would start with.
    pub fn of_code(name: &str, head: &str, code: fn(&mut Workspace)) -> Self {
        Self { code: Some(code), ..Self::of_script(Script::parse(name, head)) }
    }

    pub fn only_on(self, setups: &[Setup]) -> Self {
        Self { setups: setups.to_vec(), ..self }
    }

    /// Leaves the scenario to `make test-all`.
    pub fn long(self) -> Self {
        Self { is_long: true, ..self }
    }

    /// Makes `make test` run the scenario on `places` too, as a `differs` line does in a scenario file.
    pub fn differs_on(mut self, places: &str) -> Self {
        self.script.add_differences(places);
        self
    }

    fn runs_on(&self, setup: Setup) -> bool {
        let is_built = setup != Setup::Libhdfs || cfg!(feature = "libhdfs");
        let is_lacking = matches!(self.script.limits.get(&setup.generation()), Some(Limit::Lacks(_)));
        self.setups.contains(&setup) && is_built && !is_lacking
    }

    /// Returns the setups on which `make test` runs the scenario: one on which it is not refused, and those that its
    /// `differs` line names.
    fn short_tier(&self) -> Vec<Setup> {
        let possible = Vec::from_iter(Setup::IN_SHORT_TIER.into_iter().filter(|&setup| self.runs_on(setup)));
        let passes = |setup: &Setup| self.runs_on(*setup) && !self.script.limits.contains_key(&setup.generation());
        let hives = Vec::from_iter(TURNS.map(Setup::Local).into_iter().filter(passes));
        let turn = self.script.name.bytes().map(usize::from).sum::<usize>() % hives.len().max(1);
        let first = hives.get(turn).or(possible.first());
        let differing = possible.iter().filter(|setup| self.script.differs_on(&setup.to_string()));
        first.into_iter().chain(differing).copied().collect()
    }

    /// Returns the trial that runs the scenario on `setup`, or `None` if it does not run there.
    pub fn trial(&self, setup: Setup) -> Option<Trial> {
        if !self.runs_on(setup) {
            return None;
        }
        let Self { script, code, .. } = self.clone();
        let limit = script.limits.get(&setup.generation()).cloned();
        let name = format!("{setup}::{}{}", script.name, if limit.is_some() { "::is-refused" } else { "" });
        let trial = Trial::new(name, Some(setup.host()), move || {
            let outcome = judge::with(setup, |hive| {
                let mut workspace = hive.workspace(&script.name);
                match code {
                    Some(code) => code(&mut workspace),
                    None => script.play(&mut workspace),
                }
            });
            check_refusal(outcome, limit.as_ref())
        });
        Some(trial.in_short_tier_if(!self.is_long && self.short_tier().contains(&setup)))
    }
}

/// Returns steps that can follow any history of the table `t`. They prove that our compactions equal Hive's, and that
/// Hive can run the statement `change` on the result and compact it again.
pub fn compactions(change: &str) -> String {
    format!(
        "same t\ncompacts-like-hive t minor\nunchanged t\ncompacts-like-hive t major\nrun clean $db.t\nunchanged t\n\
         hive {change}\nsame t\nhive-may-compact t major\nunchanged t"
    )
}
