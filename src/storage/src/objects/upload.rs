//! This module writes one object: in one request if it is small, and otherwise as a multipart upload.

use std::collections::VecDeque;

use hive_acid_common::{Error, Result};
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::task::JoinHandle;

use super::ObjectFileSystem;
use crate::file_system::failed_earlier;
use crate::{Location, WriteFile};

/// The size of the first parts of an upload. A smaller file is sent in one request.
const FIRST_PART_BYTES: usize = 8 << 20;
/// After how many parts their size doubles. S3 allows 10,000 parts, which then hold its largest object.
const PARTS_OF_EACH_SIZE: usize = 1000;
/// How many parts may be on their way while the next one is filled.
const PARTS_IN_FLIGHT: usize = 2;

/// An object that is being written. It appears in the bucket when it is closed.
pub struct Writer {
    bucket: ObjectFileSystem,
    file: Location,
    /// The bytes that have not been sent. `None` after a failure.
    buffer: Option<Vec<u8>>,
    /// The multipart upload, once the first part is full and until the upload is complete.
    upload: Option<Box<dyn MultipartUpload>>,
    parts: usize,
    in_flight: VecDeque<JoinHandle<object_store::Result<()>>>,
}

impl Writer {
    pub fn new(bucket: ObjectFileSystem, file: Location) -> Self {
        Self { bucket, file, buffer: Some(Vec::new()), upload: None, parts: 0, in_flight: VecDeque::new() }
    }

    fn part_bytes(&self) -> usize {
        FIRST_PART_BYTES << (self.parts / PARTS_OF_EACH_SIZE)
    }

    fn send_part(&mut self, bytes: Vec<u8>) -> Result<()> {
        let start = || self.bucket.call(&self.file, async |store, key| store.put_multipart(&key).await);
        let upload = self.upload.take().map_or_else(start, Ok)?;
        self.in_flight.push_back(self.bucket.bridge.spawn(self.upload.insert(upload).put_part(bytes.into())));
        self.parts += 1;
        self.wait_until_in_flight(PARTS_IN_FLIGHT)
    }

    fn wait_until_in_flight(&mut self, parts: usize) -> Result<()> {
        while self.in_flight.len() > parts
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.bucket.run(std::future::ready(self.bucket.bridge.run(oldest, Error::external)?))?;
        }
        Ok(())
    }
}

impl WriteFile for Writer {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        let mut buffer = self.buffer.take().ok_or_else(failed_earlier)?;
        while let Some(fitting) = bytes.split_off(..self.part_bytes() - buffer.len()) {
            buffer.extend_from_slice(fitting);
            self.send_part(std::mem::take(&mut buffer))?;
        }
        buffer.extend_from_slice(bytes);
        self.buffer = Some(buffer);
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        let rest = self.buffer.take().ok_or_else(failed_earlier)?;
        if self.upload.is_none() {
            return self.bucket.call(&self.file, async |store, key| store.put(&key, rest.into()).await).map(drop);
        }
        if !rest.is_empty() {
            self.send_part(rest)?;
        }
        self.wait_until_in_flight(0)?;
        let mut upload = self.upload.take().ok_or_else(failed_earlier)?;
        self.bucket.run(async move {
            let completed = upload.complete().await;
            if completed.is_err() {
                let _ = upload.abort().await;
            }
            completed.map(drop)
        })
    }
}

impl Drop for Writer {
    /// Aborts an unfinished multipart upload. Its parts would otherwise be billed, though no listing shows them.
    fn drop(&mut self) {
        self.in_flight.iter().for_each(JoinHandle::abort);
        if let Some(mut upload) = self.upload.take() {
            let _ = self.bucket.run(async move { upload.abort().await });
        }
    }
}
