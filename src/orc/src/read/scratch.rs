//! This module lends the decoders a buffer for the 64-bit integers that they convert to something else.
//!
//! A new buffer would have to be filled with zeros first, which takes a third as long as decoding into it.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A thread keeps at most this many buffers. No decoder needs more at once.
const KEPT_BUFFERS: usize = 2;
/// A buffer with room for more values than this is not kept.
const MAX_KEPT_VALUES: usize = 1 << 15;

thread_local! {
    static KEPT: RefCell<Vec<Vec<i64>>> = const { RefCell::new(Vec::new()) };
}

/// Decoded integers, whose buffer the thread uses again after they are dropped.
pub struct Integers {
    /// The values, and after them whatever the buffer held before.
    pub buffer: Vec<i64>,
    pub count: usize,
}

impl Integers {
    /// Returns no values, in a buffer that may have any length and contents.
    pub fn new() -> Self {
        Self { buffer: KEPT.with_borrow_mut(Vec::pop).unwrap_or_default(), count: 0 }
    }

    /// Makes the buffer at least this long.
    pub fn make_room(&mut self, length: usize) {
        if self.buffer.len() < length {
            self.buffer.resize(length, 0);
        }
    }

    /// Returns the values in a vector that is not much larger than they are.
    pub fn into_vec(mut self) -> Vec<i64> {
        if self.buffer.capacity() > self.count + self.count / 4 {
            return self.to_vec();
        }
        self.buffer.truncate(self.count);
        std::mem::take(&mut self.buffer)
    }
}

impl Deref for Integers {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.buffer[..self.count]
    }
}

impl DerefMut for Integers {
    fn deref_mut(&mut self) -> &mut [i64] {
        &mut self.buffer[..self.count]
    }
}

impl Drop for Integers {
    fn drop(&mut self) {
        KEPT.with_borrow_mut(|kept| {
            if kept.len() < KEPT_BUFFERS && (1..=MAX_KEPT_VALUES).contains(&self.buffer.capacity()) {
                kept.push(std::mem::take(&mut self.buffer));
            }
        });
    }
}
