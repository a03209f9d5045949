//! A test that is written once and runs on every generation. `compat-tests/README.md` describes the files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::hive::{Generation, Hive};
use crate::steps::Player;
use crate::workspace::Workspace;

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scenarios.rs"));
const PLACES: [&str; 6] = ["hive-4.2", "hdfs", "kerberos", "libhdfs", "s3", "own-cluster"];

#[derive(Clone)]
pub enum Limit {
    /// Hive, or our copy of it, cannot do this, for this reason.
    Lacks(String),
    /// We refuse it, with an error that has these words.
    Refused(String),
}

#[derive(Clone, Default)]
pub struct Script {
    pub name: String,
    /// Its row in the compatibility matrix.
    pub feature: String,
    pub limits: BTreeMap<Generation, Limit>,
    /// Where it runs, besides Hive 2.3, 3.1 and 4.1 on a local file system.
    places: Vec<String>,
    /// Where our code takes another path, so that `make test` runs it there too.
    differs: Vec<String>,
    steps: Vec<String>,
}

impl Script {
    /// The files in `scenarios/`.
    pub fn all() -> impl Iterator<Item = Self> {
        FILES.iter().map(|(name, text)| Self::parse(name, text))
    }

    pub fn parse(name: &str, text: &str) -> Self {
        let mut script = Self { name: name.to_owned(), ..Self::default() };
        for line in text.replace("\n  ", " ").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split_once(' ') {
                Some(("feature", text)) => script.feature = text.to_owned(),
                Some(("also", places)) => script.places = places.split(' ').map(str::to_owned).collect(),
                Some(("differs", places)) => script.add_differences(places),
                Some((kind @ ("lacks" | "refused"), rest)) => {
                    let (generations, text) = rest.split_once(' ').unwrap();
                    let limit = (if kind == "lacks" { Limit::Lacks } else { Limit::Refused })(text.to_owned());
                    script.limits.extend(generations.split(',').map(|name| (Generation::parse(name), limit.clone())));
                }
                _ => script.steps.push(line.to_owned()),
            }
        }
        assert!(script.places.iter().all(|place| PLACES.contains(&place.as_str())), "{name} names an unknown place");
        script
    }

    /// `places` is the rest of a `differs` line.
    pub fn add_differences(&mut self, places: &str) {
        for place in places.split(' ') {
            let is_a_hive = Generation::ALL.iter().any(|generation| generation.to_string() == place);
            assert!(is_a_hive || PLACES.contains(&place), "{} names the unknown place {place}", self.name);
            self.differs.push(place.to_owned());
        }
    }

    /// `setup` is a Hive, such as `hive-4.1`, or a place, such as `hdfs`.
    pub fn differs_on(&self, setup: &str) -> bool {
        self.differs.iter().any(|place| place == setup.trim_start_matches("hive-"))
    }

    /// Whether two Hives get the same steps, and must both pass or both be refused.
    pub fn plays_alike(&self, first: Generation, second: Generation) -> bool {
        let is_for = |step: &str, generation: Generation| match step.strip_prefix('@') {
            Some(rest) => rest.split(' ').next().unwrap().split(',').any(|name| Generation::parse(name) == generation),
            None => true,
        };
        self.limits.contains_key(&first) == self.limits.contains_key(&second)
            && self.steps.iter().all(|step| is_for(step, first) == is_for(step, second))
    }

    pub fn runs_on(&self, place: &str) -> bool {
        self.places.iter().any(|own| own == place)
    }

    pub fn play<H: Hive>(&self, workspace: &mut Workspace<H>) {
        let mut player = Player::new(workspace);
        for (number, step) in self.steps.iter().enumerate() {
            if let Err(message) = caught(|| player.play(step)) {
                panic!("{message}\n\nin {}, at: {step}\n\nafter:\n{}", self.name, self.steps[..number].join("\n"));
            }
        }
    }
}

thread_local! {
    static PLACE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// A panic becomes its test's failure, and is expected of a refusal. So only its place is noted.
pub fn silence_panics() {
    std::panic::set_hook(Box::new(|panic| PLACE.set(panic.location().map(ToString::to_string).unwrap_or_default())));
}

/// Gives the place and the message of a panic.
pub fn caught<T>(test: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(test)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        match (PLACE.take(), text.unwrap_or("a panic")) {
            (place, text) if place.contains("script.rs") => text.to_owned(),
            (place, text) => format!("{place}: {text}"),
        }
    })
}

/// A refusal is tested too: the scenario must fail, and with that error.
pub fn settle(outcome: Result<(), String>, limit: Option<&Limit>) -> Result<(), String> {
    let Some(Limit::Refused(words)) = limit else { return outcome };
    let Err(message) = outcome else { return Err("it passes, but is declared as refused".into()) };
    let error = message.split("\n\n").next().unwrap_or_default();
    if error.contains(words) && error.contains("is not supported") { Ok(()) } else { Err(message) }
}
