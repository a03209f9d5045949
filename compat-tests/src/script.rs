//! Parses and runs scenario files. A scenario is a test that is written once and runs on every generation of Hive.
//! `compat-tests/README.md` describes the format, and `steps` runs the individual steps.
//!
//! A scenario fails by panicking, so this module also has the functions that turn a panic into a result.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::hive::{Generation, Hive};
use crate::steps::Player;
use crate::workspace::Workspace;

/// The name and the text of each file in `scenarios/`, as `build.rs` embedded them.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scenarios.rs"));
/// The setups that an `also` line or a `differs` line may name.
const PLACES: [&str; 13] = [
    "hive-4.2",
    "tez",
    "postgres",
    "vendors",
    "hdfs",
    "hdfs-2.3",
    "hdfs-4.1",
    "kerberos",
    "libhdfs",
    "s3",
    "s3-4.1",
    "gcs",
    "own-cluster",
];

/// Why a scenario does not simply pass on one generation of Hive.
#[derive(Clone)]
pub enum Limit {
    /// The scenario is skipped, because Hive or our image of it lacks something. The text says what.
    Lacks(String),
    /// The scenario must fail with a "not supported" error of ours that contains this text.
    Refused(String),
}

/// A parsed scenario file.
#[derive(Clone, Default)]
pub struct Script {
    pub name: String,
    /// The title of the scenario's row in the compatibility matrix.
    pub feature: String,
    pub limits: BTreeMap<Generation, Limit>,
    /// The setups on which the scenario runs, besides Hive 2.3, 3.1 and 4.1 on a local file system.
    places: Vec<String>,
    /// The setups on which our code takes another path, so that `make test` runs the scenario there too.
    differs: Vec<String>,
    steps: Vec<String>,
}

impl Script {
    /// Returns the scenario of each file in `scenarios/`.
    pub fn all() -> impl Iterator<Item = Self> {
        FILES.iter().map(|(name, text)| Self::parse(name, text))
    }

    /// Parses a scenario's text. Every line that is not a comment or a header line is a step.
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

    /// Records setups on which our code takes another path. `places` is the text of a `differs` line after that word.
    pub fn add_differences(&mut self, places: &str) {
        for place in places.split(' ') {
            assert!(PLACES.contains(&place), "{} names the unknown place {place}", self.name);
            self.differs.push(place.to_owned());
        }
    }

    /// Returns whether the `differs` line names `setup`, such as `s3`.
    pub fn differs_on(&self, setup: &str) -> bool {
        self.differs.iter().any(|place| place == setup)
    }

    /// Returns whether the `also` line names `place`.
    pub fn runs_on(&self, place: &str) -> bool {
        self.places.iter().any(|listed| listed == place)
    }

    /// Runs the steps in order. If one fails, the panic's message has the error, a blank line, and then the failed step
    /// and the steps before it.
    pub fn play<H: Hive>(&self, workspace: &mut Workspace<H>) {
        let mut player = Player::new(workspace);
        for (number, step) in self.steps.iter().enumerate() {
            if let Err(message) = catch_panic(|| player.play(step)) {
                panic!("{message}\n\nin {}, at: {step}\n\nafter:\n{}", self.name, self.steps[..number].join("\n"));
            }
        }
    }
}

thread_local! {
    /// The source location of this thread's last panic.
    static PANIC_LOCATION: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Installs a panic hook that prints nothing, and only records the location for `catch_panic`. A panic is either
/// reported as its test's failure or expected as a refusal, so printing it would be noise.
pub fn silence_panics() {
    std::panic::set_hook(Box::new(|panic| {
        PANIC_LOCATION.set(panic.location().map(ToString::to_string).unwrap_or_default())
    }));
}

/// Runs `test`, and turns a panic into an error with the panic's location and message. A panic from this file gets no
/// location, because `Script::play` has already put the step's location in its message.
pub fn catch_panic<T>(test: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(test)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        match (PANIC_LOCATION.take(), text.unwrap_or("a panic")) {
            (location, text) if location.contains("script.rs") => text.to_owned(),
            (location, text) => format!("{location}: {text}"),
        }
    })
}

/// Returns a scenario's final result. A scenario that is declared as refused passes only if it has failed with a "not
/// supported" error that has the declared words. Any other scenario keeps its outcome.
pub fn check_refusal(outcome: Result<(), String>, limit: Option<&Limit>) -> Result<(), String> {
    let Some(Limit::Refused(words)) = limit else { return outcome };
    let Err(message) = outcome else {
        return Err("the scenario passes, but its `refused` line says that it must fail on this Hive".into());
    };
    let error = message.split("\n\n").next().unwrap_or_default();
    if error.contains(words) && error.contains("is not supported") { Ok(()) } else { Err(message) }
}
