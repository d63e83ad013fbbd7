//! A completion queue and its channel.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr};

use ibverbs_sys::*;

use super::context::{Handle, check, never_block};
use super::{Domain, entry_point};
use crate::Error;
use crate::device::{Completion, CompletionQueue};

// The provider writes straight into our own type.
const _: () = {
    assert!(size_of::<Completion>() == size_of::<ibv_wc>());
    assert!(align_of::<Completion>() == align_of::<ibv_wc>());
    assert!(offset_of!(Completion, immediate) == offset_of!(ibv_wc, imm_data));
    assert!(offset_of!(Completion, queue) == offset_of!(ibv_wc, qp_num));
    assert!(Completion::SUCCESS == ibv_wc_status::IBV_WC_SUCCESS);
    assert!(Completion::FLUSHED == ibv_wc_status::IBV_WC_WR_FLUSH_ERR);
    assert!(Completion::ACCESS_REFUSED == ibv_wc_status::IBV_WC_REM_ACCESS_ERR);
    assert!(Completion::UNANSWERED == ibv_wc_status::IBV_WC_RETRY_EXC_ERR);
};

/// A completion queue.
#[derive(Clone)]
pub struct Cq {
    cq: Arc<Handle<ibv_cq>>,
    channel: Arc<Handle<ibv_comp_channel>>,
    poll: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    notify: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    _domain: Arc<Domain>,
}

impl Cq {
    pub(super) fn new(domain: &Arc<Domain>, entries: u32) -> Result<Self, Error> {
        let (context, operations) = (domain.context.raw(), domain.context.operations());
        let poll = entry_point("ibv_poll_cq", operations.poll_cq)?;
        let notify = entry_point("ibv_req_notify_cq", operations.req_notify_cq)?;
        // SAFETY: the context outlives the channel, and the channel outlives the queue.
        let queue = unsafe {
            let channel = ibv_create_comp_channel(context);
            let channel =
                Handle::new("ibv_create_comp_channel", channel, ibv_destroy_comp_channel)?;
            let cq = ibv_create_cq(context, entries as c_int, ptr::null_mut(), channel.raw(), 0);
            let cq = Handle::new("ibv_create_cq", cq, ibv_destroy_cq)?;
            Self { cq: cq.into(), channel: channel.into(), poll, notify, _domain: domain.clone() }
        };
        never_block(queue.as_fd())?;
        Ok(queue)
    }

    pub(super) fn raw(&self) -> *mut ibv_cq {
        self.cq.raw()
    }
}

impl CompletionQueue for Cq {
    #[inline]
    fn poll(&self, into: &mut [Completion]) -> io::Result<usize> {
        // SAFETY: the queue is alive, and `into` has room for this many `ibv_wc`s.
        let len =
            unsafe { (self.poll)(self.cq.raw(), into.len() as c_int, into.as_mut_ptr().cast()) };
        usize::try_from(len).map_err(|_| io::ErrorKind::Other.into())
    }

    fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is alive.
        check(unsafe { (self.notify)(self.cq.raw(), 0) })
    }

    fn consume_events(&self) {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and serves only this queue.
        unsafe {
            while ibv_get_cq_event(self.channel.raw(), &mut cq, &mut context) == 0 {
                ibv_ack_cq_events(cq, 1);
            }
        }
    }
}

impl AsFd for Cq {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}
