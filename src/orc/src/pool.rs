//! This module holds the threads on which all writers compress blocks and finish stripes, and on which readers
//! decompress blocks ahead.
//!
//! The writer must not depend on Rayon's global pool. All of that pool's threads may be waiting for the write, which
//! would then never finish.

use std::sync::LazyLock;

use rayon::iter::{ParallelBridge, ParallelIterator};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The compression pool. It is `None` on a machine with one core, and where no thread can be started.
pub static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().ok().map(usize::from).filter(|&cores| cores > 1)?;
    ThreadPoolBuilder::new().num_threads(cores).thread_name(|number| format!("orc-{number}")).build().ok()
});

/// Returns the pool, unless the current thread belongs to another Rayon pool.
///
/// Such a thread must not wait for this pool. Rayon would run the other pool's jobs on it meanwhile, and a job that
/// needs a lock that the caller holds around the writer would deadlock.
pub fn if_safe_to_wait() -> Option<&'static ThreadPool> {
    POOL.as_ref().filter(|pool| pool.current_thread_index() == rayon::current_thread_index())
}

/// Runs `work` on each item, on the threads that all writers share, and returns the results in the order of the items.
///
/// The items are started in their order. Writers of other formats use this, so that a process has one thread for each
/// core however many files it writes. `work` must not wait for I/O, because that would hold up every writer.
pub fn map_on_pool<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let Some(pool) = if_safe_to_wait() else { return items.into_iter().map(work).collect() };
    let numbered = items.into_iter().enumerate();
    let mut results: Vec<(usize, R)> =
        pool.install(|| numbered.par_bridge().map(|(number, item)| (number, work(item))).collect());
    results.sort_unstable_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
