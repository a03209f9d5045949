//! Runs the trials from one queue for each Hive, so that no thread waits for a busy Hive while another Hive is idle.
//! libtest-mimic filters and reports the trials, and `times` predicts how long each queue will take.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use libtest_mimic::{Arguments, Conclusion};

use crate::judge;
use crate::setup::Setup;
use crate::times::Times;
use crate::trial::Trial;

/// How many trials run at once by default. A trial spends part of its time in timeouts and polls, so it takes this many
/// to keep two cores busy.
const TRIALS_AT_ONCE: usize = 4;
/// With more queues than this, their judges would not all fit into memory. `make test` has no more.
const FEW_QUEUES: usize = 7;

/// The trials of one Hive, or those that need none. The trials start in the order in which they are declared, so that a
/// failure which depends on an earlier trial comes back in the next run.
struct Queue {
    setup: Option<Setup>,
    /// The name of each trial that has not started, and the seconds that it is expected to take.
    waiting: VecDeque<(String, f64)>,
    is_busy: bool,
    has_started: bool,
}

/// The scheduler's state, which the threads of all trials share.
struct Queues {
    all: Mutex<Vec<Queue>>,
    has_changed: Condvar,
    trials_at_once: usize,
}

impl Queues {
    /// Returns the queue whose first trial may start now, if there is one. The idle queue with the most work left goes
    /// first, because the run cannot end before that queue does. Among many queues, one whose judge is running goes
    /// before that.
    fn next_to_start<'a>(&self, all: &'a mut [Queue]) -> Option<&'a mut Queue> {
        if all.iter().filter(|queue| queue.is_busy).count() >= self.trials_at_once {
            return None;
        }
        let seconds_left = |queue: &Queue| queue.waiting.iter().map(|(_, seconds)| seconds).sum::<f64>();
        let has_many = all.len() > FEW_QUEUES;
        let is_preferred = |queue: &Queue| has_many && queue.has_started;
        let idle = all.iter_mut().filter(|queue| !queue.is_busy && !queue.waiting.is_empty());
        idle.max_by(|left, right| {
            is_preferred(left).cmp(&is_preferred(right)).then(seconds_left(left).total_cmp(&seconds_left(right)))
        })
    }

    /// Blocks until the trial `name` is the next to start, and then marks its queue as busy.
    fn wait_to_start(&self, name: &str) {
        let mut all = self.all.lock().unwrap();
        loop {
            if let Some(queue) = self.next_to_start(&mut all).filter(|queue| queue.waiting[0].0 == name) {
                queue.waiting.pop_front();
                queue.is_busy = true;
                queue.has_started = true;
                return self.has_changed.notify_all();
            }
            all = self.has_changed.wait(all).unwrap();
        }
    }

    /// Marks the queue of `setup` as idle, so that its next trial can start. After the last, stops its judge.
    fn finish(&self, setup: Option<Setup>) {
        let is_last = self.all.lock().unwrap().iter().any(|queue| queue.setup == setup && queue.waiting.is_empty());
        setup.filter(|_| is_last).into_iter().for_each(judge::finish);
        let mut all = self.all.lock().unwrap();
        all.iter_mut().filter(|queue| queue.setup == setup).for_each(|queue| queue.is_busy = false);
        self.has_changed.notify_all();
    }
}

/// Runs the trials that the arguments select, and prints the slowest. `--test-threads` sets how many run at once.
pub fn run(mut arguments: Arguments, trials: Vec<Trial>) -> Conclusion {
    let times = Arc::new(Times::load());
    let trials_at_once = arguments.test_threads.unwrap_or(TRIALS_AT_ONCE);
    let queues = Arc::new(Queues { all: Mutex::default(), has_changed: Condvar::new(), trials_at_once });
    let mut tests = Vec::new();
    let mut chosen = 0;
    for trial in trials {
        let Trial { name, setup, is_ignored, body, .. } = trial;
        let expected = (name.clone(), times.expected_seconds(&name));
        let test = libtest_mimic::Trial::test(name.clone(), {
            let queues = Arc::clone(&queues);
            let times = Arc::clone(&times);
            move || {
                queues.wait_to_start(&name);
                let start = Instant::now();
                let outcome = hive_acid_suite::script::catch_panic(body).flatten();
                times.record(name, start.elapsed());
                queues.finish(setup);
                Ok(outcome?)
            }
        });
        let test = test.with_ignored_flag(is_ignored);
        if !arguments.is_filtered_out(&test) && !arguments.is_ignored(&test) {
            let mut all = queues.all.lock().unwrap();
            match all.iter_mut().find(|queue| queue.setup == setup) {
                Some(queue) => queue.waiting.push_back(expected),
                None => {
                    all.push(Queue { setup, waiting: VecDeque::from([expected]), is_busy: false, has_started: false })
                }
            }
            chosen += 1;
        }
        tests.push(test);
    }
    // `cargo test NAME` passes the name to every test program, so it is normal that no trial matches. Only `make
    // trial`, which sets this variable, must not pass when the name is mistyped.
    if chosen == 0 && std::env::var_os("HIVE_ACID_KEEP").is_some() {
        eprintln!("No trial has that name. `cargo test --workspace --test hive -- --list` lists them.");
        std::process::exit(2);
    }
    // libtest-mimic would start the trials in their declared order. With a thread for each trial, the queues decide.
    arguments.test_threads = Some(chosen + 1);
    let conclusion = libtest_mimic::run(&arguments, tests);
    times.save_and_print_slowest();
    conclusion
}
