//! This module lets blocking code call asynchronous clients, such as those of HDFS, the object stores and ZooKeeper.
//! It runs their futures on a runtime that the whole process shares, and waits for each with a timeout.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// A handle that runs futures for a caller that blocks.
///
/// The bridge cannot use the caller's runtime, because files are also removed from `Drop`, which can run on any thread.
#[derive(Clone, Copy, Debug)]
pub struct Bridge {
    runtime: &'static Runtime,
    timeout: Duration,
}

impl Bridge {
    /// Creates a bridge whose calls fail after `timeout`, and starts the shared runtime on first use.
    pub fn new(timeout: Duration) -> Result<Self> {
        static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
        let start = || Ok(Builder::new_multi_thread().thread_name("storage").enable_all().build()?);
        Ok(Self { runtime: RUNTIME.get_or_init(start).as_ref().map_err(Error::clone)?, timeout })
    }

    /// Starts `work`, which runs without a timeout until it ends.
    pub fn spawn<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.runtime.spawn(work)
    }

    /// Runs `work` and blocks until it ends or times out. `convert_error` turns the client's error into ours.
    pub fn run<T: Send + 'static, E: Send + 'static>(
        self,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
        convert_error: impl FnOnce(E) -> Error,
    ) -> Result<T> {
        let (reply, result) = mpsc::channel();
        self.runtime.spawn(async move { drop(reply.send(tokio::time::timeout(self.timeout, work).await)) });
        let answer = result.recv().map_err(|_| Error::failed("a client of the cluster has crashed"))?;
        let timed_out = |_| Error::failed(format_args!("the server did not answer in {:?}", self.timeout));
        answer.map_err(timed_out)?.map_err(convert_error)
    }
}
