//! A thread that runs until its handle is dropped.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use pinwire_os::fork::Origin;
use rustix::event::{EventfdFlags, eventfd};

pub(super) struct Worker {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

impl Worker {
    /// `work` must return when the descriptor that it is given becomes readable.
    pub(super) fn start(
        name: &str,
        work: impl FnOnce(&OwnedFd) + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let (signal, origin) = (stop.clone(), Origin::here()?);
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&signal))?;
        Ok(Self { stop, thread: Some(thread), origin })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.origin.is_elsewhere() {
            // The thread, and the descriptor that would stop it, are the parent's.
            return std::mem::forget(self.thread.take());
        }
        let is_told = rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok();
        // A waker that the thread runs may drop this handle.
        let other = self.thread.take().filter(|it| it.thread().id() != thread::current().id());
        if let (true, Some(thread)) = (is_told, other) {
            thread.join().ok();
        }
    }
}
