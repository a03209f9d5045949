//! This module asks the kernel to report the names that any process adds to a local directory, or removes from it.
//!
//! Linux queues such an event before the call that caused it returns, so reading the queue to its end gives every
//! change that has finished. On other systems [`Events::new`] returns `None`, and nothing is watched.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

/// The number under which the kernel watches a directory. All paths to one directory give the same number, and a new
/// directory at the same path gives another.
pub type WatchId = i32;

/// A change to a watched directory.
pub enum Event<'a> {
    Added(WatchId, &'a str),
    Removed(WatchId, &'a str),
    /// The directory is gone, or has changed in a way that the other variants cannot express.
    Ended(WatchId),
    /// Events have been lost, so any directory may have changed.
    Lost,
}

#[cfg(target_os = "linux")]
pub use linux::Events;
#[cfg(not(target_os = "linux"))]
pub use unsupported::Events;

#[cfg(target_os = "linux")]
mod linux {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::{Event, WatchId};

    /// The magic numbers of ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs, from statfs(2). NFS, FUSE and the shared folders
    /// of virtual machines can change without an event.
    const LOCAL_FILE_SYSTEMS: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];

    /// An inotify queue.
    pub struct Events(OwnedFd);

    impl Events {
        /// Creates a queue, or returns `None` if the kernel refuses, as it does at `fs.inotify.max_user_instances`.
        pub fn new() -> Option<Self> {
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Self)
        }

        /// Starts to watch a directory, unless it is watched already. Returns `None` if the kernel refuses, or
        /// might not see every change.
        pub fn watch(&self, directory: &Path) -> Option<WatchId> {
            rustix::fs::statfs(directory).ok().filter(|found| LOCAL_FILE_SYSTEMS.contains(&(found.f_type as u32)))?;
            // Without `MASK_ADD` the kernel would replace the mask of an existing watch, which is not one step.
            let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
            inotify::add_watch(&self.0, directory, changes | WatchFlags::ONLYDIR | WatchFlags::MASK_ADD).ok()
        }

        /// Passes every queued event to `apply`, oldest first.
        pub fn drain(&self, mut apply: impl FnMut(Event<'_>)) {
            let mut buffer = [MaybeUninit::<u8>::uninit(); 4096];
            let mut reader = inotify::Reader::new(&self.0, &mut buffer);
            loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(Errno::AGAIN) => return,
                    Err(_) => return apply(Event::Lost),
                };
                let flags = event.events();
                apply(match event.file_name().and_then(|name| name.to_str().ok()) {
                    _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => Event::Lost,
                    Some(name) if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) => {
                        Event::Added(event.wd(), name)
                    }
                    Some(name) => Event::Removed(event.wd(), name),
                    None => Event::Ended(event.wd()),
                });
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use super::{Event, WatchId};

    /// A queue that is never created.
    pub struct Events;

    impl Events {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn watch(&self, _: &std::path::Path) -> Option<WatchId> {
            None
        }

        pub fn drain(&self, _: impl FnMut(Event<'_>)) {}
    }
}
