//! This module decompresses the next chunk of a stream on the threads of `pool`, while the reader's thread decodes the
//! current one. That lets one stripe be read on more than one core.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use crate::compression::Codec;
use crate::error::Result;
use crate::pool::POOL;

/// A chunk that has been decompressed, as [`Codec::decompress_chunk`] describes it.
type Outcome = Result<Option<(usize, usize)>>;

/// The work on one chunk. Whichever thread asks first does it, so the reader never waits for a busy pool to start.
struct Work {
    /// The stored bytes, from the chunk's header on.
    source: Bytes,
    codec: Codec,
    buffer: Vec<u8>,
    /// Where in `buffer` the chunk's data starts.
    at: usize,
    outcome: Option<Outcome>,
}

impl Work {
    fn run(&mut self) -> Outcome {
        self.outcome.take().unwrap_or_else(|| self.codec.decompress_chunk(&self.source, &mut self.buffer, self.at))
    }
}

/// A chunk that the pool has been asked to decompress.
pub struct ChunkAhead(Arc<Mutex<Option<Work>>>);

impl ChunkAhead {
    /// Starts to decompress the first chunk of `source` into `buffer`, at the offset `at`. Returns `None` if there is
    /// no pool.
    pub fn start(source: Bytes, codec: Codec, buffer: Vec<u8>, at: usize) -> Option<Self> {
        let pool = POOL.as_ref()?;
        let shared = Arc::new(Mutex::new(Some(Work { source, codec, buffer, at, outcome: None })));
        let weak = Arc::downgrade(&shared);
        pool.spawn(move || {
            let Some(shared) = weak.upgrade() else { return };
            if let Some(work) = shared.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
                work.outcome = Some(work.run());
            }
        });
        Some(Self(shared))
    }

    /// Returns the buffer, and what [`Codec::decompress_chunk`] has returned for it.
    pub fn finish(self) -> (Vec<u8>, Outcome) {
        let Some(mut work) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return (Vec::new(), Ok(None));
        };
        let outcome = work.run();
        (work.buffer, outcome)
    }
}
