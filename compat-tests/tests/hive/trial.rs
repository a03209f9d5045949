//! Defines a trial, which is one test of this suite: what it runs, which Hive it occupies, and whether `make test`
//! includes it. `main` collects the trials, and `queues` schedules them.

use hive_acid_suite::script::catch_panic;

use crate::judge::{self, Judge};
use crate::setup::Setup;

/// One named test.
pub struct Trial {
    pub name: String,
    /// The Hive that the trial has to itself while it runs.
    pub setup: Option<Setup>,
    /// Whether `make test` runs this trial. `make test-all` runs every trial.
    pub is_in_short_tier: bool,
    /// Whether the trial lacks its input, and is therefore reported as ignored.
    pub is_ignored: bool,
    pub body: Box<dyn FnOnce() -> Result<(), String> + Send>,
}

impl Trial {
    /// Creates a trial in the short tier, which fails if `body` returns an error or panics.
    pub fn new(name: String, setup: Option<Setup>, body: impl FnOnce() -> Result<(), String> + Send + 'static) -> Self {
        Self { name, setup, is_in_short_tier: true, is_ignored: false, body: Box::new(body) }
    }

    /// Creates a trial named `SETUP::NAME` that runs `test` on the judge of `setup`, and fails if `test` panics.
    pub fn on(setup: Setup, name: &str, test: impl FnOnce(&Judge) + Send + 'static) -> Self {
        Self::new(format!("{setup}::{name}"), Some(setup.host()), move || judge::with(setup, test))
    }

    /// Creates a trial that needs no Hive, and fails if `test` panics.
    pub fn without_hive(name: &str, test: impl FnOnce() + Send + 'static) -> Self {
        Self::new(name.to_owned(), None, move || catch_panic(test))
    }

    pub fn in_short_tier_if(self, is_in_short_tier: bool) -> Self {
        Self { is_in_short_tier, ..self }
    }

    pub fn ignored_if(self, is_ignored: bool) -> Self {
        Self { is_ignored, ..self }
    }
}
