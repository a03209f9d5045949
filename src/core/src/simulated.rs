//! What a thread does differently in a simulation, so that a seed always gives the same calls in the same order.

use std::cell::Cell;

/// A step that keeps data safe. A simulation leaves it out, to show that it notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// Starting again when a later write has committed first, and behind that, the writer's refusal to change its rows.
    Recheck,
    /// Waiting for readers before cleaning.
    CleanersWait,
}

thread_local! {
    static SIMULATION: Cell<Option<Option<Safeguard>>> = const { Cell::new(None) };
}

/// From now on this thread starts nothing in parallel, and never sleeps.
#[cfg(any(test, feature = "conformance"))]
pub fn simulate_on_this_thread(without: Option<Safeguard>) {
    SIMULATION.set(Some(without));
}

pub fn is_simulated() -> bool {
    SIMULATION.get().is_some()
}

pub fn keeps(safeguard: Safeguard) -> bool {
    SIMULATION.get() != Some(Some(safeguard))
}
