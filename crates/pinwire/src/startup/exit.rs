//! Closes what was never dropped: a group in a `static`, or any group at `process::exit`.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{io, mem, process};

use super::Endpoint;

static OPEN: Mutex<Vec<Weak<Endpoint>>> = Mutex::new(Vec::new());

/// The process that `OPEN` belongs to. A forked child inherits the list and the handler, but it is
/// not the rank, and must not say goodbye for it.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub(super) fn close_at_exit(endpoint: &Arc<Endpoint>) -> io::Result<()> {
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    // Relaxed: only written under the lock, and the handler takes that before it reads the list.
    if OWNER.load(Ordering::Relaxed) != process::id() {
        pinwire_os::exit::at_exit(close_all)?;
        open.clear();
        OWNER.store(process::id(), Ordering::Relaxed);
    }
    open.retain(|endpoint| endpoint.strong_count() > 0);
    open.push(Arc::downgrade(endpoint));
    Ok(())
}

extern "C" fn close_all() {
    if OWNER.load(Ordering::Relaxed) == process::id() {
        let open = mem::take(&mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner));
        open.iter().filter_map(Weak::upgrade).for_each(|endpoint| endpoint.close_or_warn());
    }
}
