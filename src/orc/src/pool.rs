//! This module holds the threads on which all writers compress blocks and finish stripes, and on which readers
//! decompress blocks ahead.
//!
//! The writer must not depend on Rayon's global pool. All of that pool's threads may be waiting for the write, which
//! would then never finish.

use std::sync::LazyLock;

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
