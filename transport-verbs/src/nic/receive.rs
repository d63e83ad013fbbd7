//! The shared receive queue, and the posting of buffers to either kind of queue.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{io, ptr};

use ibverbs_sys::*;

use super::context::{Handle, check};
use super::{Domain, entry_point};
use crate::Error;
use crate::device::{RECEIVE_BATCH, ReceiveQueue, Segment};

pub(super) type PostReceive<Q> =
    unsafe extern "C" fn(*mut Q, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;

/// A shared receive queue.
#[derive(Clone)]
pub struct Srq {
    srq: Arc<Handle<ibv_srq>>,
    post: PostReceive<ibv_srq>,
    _domain: Arc<Domain>,
}

impl Srq {
    pub(super) fn new(domain: &Arc<Domain>, entries: u32) -> Result<Self, Error> {
        let post = entry_point("ibv_post_srq_recv", domain.context.operations().post_srq_recv)?;
        let attr = ibv_srq_attr { max_wr: entries, max_sge: 1, srq_limit: 0 };
        let mut request = ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain outlives the queue.
        let srq = unsafe {
            let srq = ibv_create_srq(domain.pd.raw(), &mut request);
            Handle::new("ibv_create_srq", srq, ibv_destroy_srq)?
        };
        Ok(Self { srq: srq.into(), post, _domain: domain.clone() })
    }

    pub(super) fn raw(&self) -> *mut ibv_srq {
        self.srq.raw()
    }
}

impl ReceiveQueue for Srq {
    #[inline]
    unsafe fn post_receives(
        &self,
        buffers: impl Iterator<Item = (u64, Segment)>,
    ) -> io::Result<()> {
        // SAFETY: the queue is alive, and the caller vouches for the buffers.
        unsafe { post_chain(self.post, self.srq.raw(), buffers) }
    }
}

/// # Safety
///
/// `queue` is alive and takes `post`, and the rest is as for [`ReceiveQueue::post_receives`].
#[inline]
pub(super) unsafe fn post_chain<Q>(
    post: PostReceive<Q>,
    queue: *mut Q,
    buffers: impl Iterator<Item = (u64, Segment)>,
) -> io::Result<()> {
    let mut storage = [const { MaybeUninit::<(ibv_recv_wr, Segment)>::uninit() }; RECEIVE_BATCH];
    // Each request points at the one before, so the chain is built in one pass.
    let mut chain = ptr::null_mut();
    for (place, (wr_id, segment)) in storage.iter_mut().zip(buffers) {
        let request = ibv_recv_wr { wr_id, next: chain, sg_list: ptr::null_mut(), num_sge: 1 };
        let (request, segment) = place.write((request, segment));
        request.sg_list = ptr::from_mut(segment).cast();
        chain = request;
    }
    // SAFETY: the chain lives through the call, and the caller vouches for the rest.
    check(unsafe { post(queue, chain, &mut ptr::null_mut()) })
}
