//! This module writes a file to HDFS, and goes on through WebHDFS if a block's pipeline has a dead DataNode.
//!
//! The NameNode names a dead DataNode in new pipelines for about ten minutes. Java's client then asks for another
//! pipeline without that node, which the native client cannot do. The writer therefore keeps the start of each block
//! until the block's pipeline has acknowledged it. If the pipeline fails before then, every byte so far is either in an
//! earlier block or in memory, and the file is written anew through WebHDFS.

use std::sync::Arc;

use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};
use hive_acid_common::{Error, ErrorKind, Result};

use super::web::Upload;
use super::{Hdfs, from_hdfs, inherit_owner, mode_for_child};
use crate::WriteFile;
use crate::file_system::failed_earlier;
use crate::location::parent;

/// How much of a block is kept before its pipeline is tested. HDFS allows no smaller block by default, so a small file
/// needs neither the test nor its block size.
const KEPT_BYTES: u64 = 1 << 20;
/// How many bytes of the earlier blocks are copied at a time.
const COPY_BYTES: usize = 8 << 20;

/// The way in which a file's bytes reach the DataNodes.
enum Route {
    Native(Box<FileWriter>),
    Web(Upload),
}

/// A file that is being written.
pub struct Writer {
    hdfs: Hdfs,
    path: String,
    /// `None` while a call has moved the route to the bridge's runtime, and after a failure.
    route: Option<Route>,
    /// The number of bytes that have been appended.
    length: u64,
    /// The file's block size, which is fetched when the file reaches `KEPT_BYTES`.
    block_size: Option<u64>,
    /// All the bytes of the last block, or `None` once its pipeline has acknowledged some of them.
    unconfirmed: Option<Vec<Bytes>>,
    /// Whether readers may be reading the open file, which must then not be written anew.
    is_shared: bool,
}

impl Writer {
    pub fn create(hdfs: Hdfs, path: String) -> Result<Self> {
        let Hdfs { client, umask, .. } = hdfs.clone();
        let created = path.clone();
        let create = async move {
            let mode = mode_for_child(&client.get_file_info(parent(&created)).await?, umask) & 0o666;
            let file = client.create(&created, WriteOptions::default().permission(mode).create_parent(false)).await?;
            Ok(Route::Native(Box::new(file)))
        };
        let route = Some(hdfs.bridge.run(create, from_hdfs)?);
        Ok(Self { hdfs, path, route, length: 0, block_size: None, unconfirmed: Some(Vec::new()), is_shared: false })
    }

    /// Runs a step of the native client. If it fails, the file is written anew where that is possible.
    fn step<F>(&mut self, file: Box<FileWriter>, work: impl FnOnce(Box<FileWriter>) -> F) -> Result<()>
    where
        F: Future<Output = hdfs_native::Result<Box<FileWriter>>> + Send + 'static,
    {
        let error = match self.hdfs.bridge.run(work(file), from_hdfs) {
            Ok(file) => {
                self.route = Some(Route::Native(file));
                return Ok(());
            }
            Err(error) => error,
        };
        let Some(last_block) = self.unconfirmed.take().filter(|_| !self.is_shared) else { return Err(error) };
        let upload = self.write_anew(last_block).map_err(|second| {
            Error::new(error.kind(), format_args!("{error}, and writing around a dead DataNode failed too: {second}"))
        })?;
        self.route = Some(Route::Web(upload));
        Ok(())
    }

    /// Replaces the file by an upload that has been sent the earlier blocks, and then `last_block`.
    fn write_anew(&self, last_block: Vec<Bytes>) -> Result<Upload> {
        let Hdfs { client, bridge, web, .. } = self.hdfs.clone();
        web.check_may_carry(&self.path)?;
        let earlier_bytes = self.length as usize - last_block.iter().map(Bytes::len).sum::<usize>();
        let path = self.path.clone();
        let broken = format!("{}/.broken_{}", parent(&path), path.rsplit('/').next().unwrap_or_default());
        let (rpc, hidden) = (client.clone(), broken.clone());
        let hide = async move {
            rpc.rename(&path, &hidden, true).await?;
            Ok((Arc::new(rpc.read(&hidden).await?), rpc.get_file_info(&hidden).await?))
        };
        let (earlier, status) = bridge.run(hide, from_hdfs)?;
        if earlier.file_length() < earlier_bytes {
            return Err(Error::failed("an earlier block of the file is incomplete"));
        }
        let mut upload = web.create(&self.path, &status)?;
        for start in (0..earlier_bytes).step_by(COPY_BYTES) {
            let earlier = Arc::clone(&earlier);
            let read = async move { earlier.read_range(start, COPY_BYTES.min(earlier_bytes - start)).await };
            upload = upload.send(bridge.run(read, from_hdfs)?)?;
        }
        bridge.run(async move { client.delete(&broken, false).await }, from_hdfs)?;
        last_block.into_iter().try_fold(upload, Upload::send)
    }

    /// Appends as many of `bytes` as fit before the next block starts or the pipeline is due to be tested.
    fn append_some(&mut self, bytes: &mut Bytes) -> Result<()> {
        let file = match self.route.take().ok_or_else(failed_earlier)? {
            Route::Native(file) => file,
            Route::Web(upload) => {
                self.length += bytes.len() as u64;
                self.route = Some(Route::Web(upload.send(std::mem::take(bytes))?));
                return Ok(());
            }
        };
        let in_block = self.length % self.block_size()?;
        if in_block == 0 {
            self.unconfirmed = Some(Vec::new());
        }
        let limit = if self.unconfirmed.is_some() { KEPT_BYTES.min(self.block_size()?) } else { self.block_size()? };
        let piece = bytes.split_to(bytes.len().min((limit - in_block) as usize));
        let is_tested = self.unconfirmed.is_some() && in_block + piece.len() as u64 == limit;
        self.length += piece.len() as u64;
        self.unconfirmed.iter_mut().for_each(|kept| kept.push(piece.clone()));
        self.step(file, async move |mut file| {
            file.write_bytes(piece).await?;
            match if is_tested { file.hsync().await } else { Ok(()) } {
                // An erasure-coded file cannot be synced.
                Ok(()) | Err(HdfsError::UnsupportedFeature(_)) => Ok(file),
                Err(error) => Err(error),
            }
        })?;
        self.unconfirmed.take_if(|_| is_tested);
        Ok(())
    }

    /// Returns the file's block size, or any larger number while the file is too short for the size to matter.
    fn block_size(&mut self) -> Result<u64> {
        if self.block_size.is_none() && self.length >= KEPT_BYTES {
            let (client, path) = (self.hdfs.client.clone(), self.path.clone());
            let status = self.hdfs.bridge.run(async move { client.get_file_info(&path).await }, from_hdfs)?;
            self.block_size = Some(status.blocksize.filter(|&size| size > 0).unwrap_or(u64::MAX));
        }
        Ok(self.block_size.unwrap_or(u64::MAX))
    }
}

impl WriteFile for Writer {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut bytes = Bytes::copy_from_slice(bytes);
        while !bytes.is_empty() {
            self.append_some(&mut bytes)?;
        }
        Ok(())
    }

    /// Fails as unsupported whatever the cause, so that a streaming writer goes on with files that it closes.
    fn sync(&mut self) -> Result<()> {
        self.is_shared = true;
        let synced = match self.route.take().ok_or_else(failed_earlier)? {
            Route::Native(file) => self.step(file, async |mut file| file.hsync().await.map(|()| file)),
            Route::Web(_) => Err(Error::failed("a DataNode is dead")),
        };
        synced.map_err(|error| Error::new(ErrorKind::Unsupported, format_args!("cannot sync the open file: {error}")))
    }

    /// Closes the file. No further sync is needed, because the DataNodes sync each block as it ends.
    fn close(mut self: Box<Self>) -> Result<()> {
        match self.route.take().ok_or_else(failed_earlier)? {
            Route::Native(file) => self.step(file, async |mut file| file.close().await.map(|()| file))?,
            web => self.route = Some(web),
        }
        let Self { hdfs: Hdfs { client, bridge, umask, .. }, path, route, length, .. } = *self;
        let is_uploaded = matches!(route, Some(Route::Web(_)));
        if let Some(Route::Web(upload)) = route {
            upload.finish()?;
        }
        let finish = async move {
            if is_uploaded && client.get_file_info(&path).await?.length as u64 != length {
                return Err(HdfsError::OperationFailed("WebHDFS has stored a part of the file".to_owned()));
            }
            match umask {
                Some(_) => Ok(()),
                None => inherit_owner(&client, &path, &client.get_file_info(parent(&path)).await?).await,
            }
        };
        bridge.run(finish, from_hdfs)
    }
}
