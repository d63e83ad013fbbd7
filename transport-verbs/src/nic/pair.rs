//! A reliable, connected queue pair.

use std::ffi::c_int;
use std::mem::{self, offset_of};
use std::sync::Arc;
use std::{io, ptr};

use ibverbs_sys::*;
use {ibv_qp_attr_mask as Mask, ibv_send_flags as Flags};

use super::completion::Cq;
use super::context::{Handle, call, check};
use super::receive::{PostReceive, Srq, post_chain};
use super::{Domain, Nic, entry_point};
use crate::Error;
use crate::device::{Destroy, QueuePair, ReceiveQueue, Route, Segment, Shape, Work};

/// A sender that finds no receive buffer tries again after 0.64 ms,
const RNR_TIMER: u8 = 12;
/// and does so for ever, since a receiver that is computing is not dead.
const RNR_RETRIES: u8 = 7;

// The provider reads our own type.
const _: () = {
    assert!(size_of::<Segment>() == size_of::<ibv_sge>());
    assert!(offset_of!(Segment, len) == offset_of!(ibv_sge, length));
    assert!(offset_of!(Segment, key) == offset_of!(ibv_sge, lkey));
};

/// A queue pair.
pub struct Qp {
    qp: Handle<ibv_qp>,
    post_send: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    post_receive: PostReceive<ibv_qp>,
    max_inline: usize,
    port: u8,
    _parents: (Arc<Domain>, Cq, Option<Srq>),
}

impl Qp {
    pub(super) fn new(nic: &Nic, cq: &Cq, srq: Option<&Srq>, shape: Shape) -> Result<Self, Error> {
        let operations = nic.domain.context.operations();
        let mut request = ibv_qp_init_attr {
            send_cq: cq.raw(),
            recv_cq: cq.raw(),
            srq: srq.map_or(ptr::null_mut(), Srq::raw),
            cap: ibv_qp_cap {
                max_send_wr: shape.sends,
                max_recv_wr: shape.receives,
                max_send_sge: 2,
                max_recv_sge: srq.is_none().into(),
                max_inline_data: shape.inline,
            },
            qp_type: ibv_qp_type::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the queue pair keeps its domain and both queues alive.
        let qp = unsafe {
            let qp = ibv_create_qp(nic.domain.pd.raw(), &mut request);
            Handle::new("ibv_create_qp", qp, ibv_destroy_qp)?
        };
        let pair = Self {
            qp,
            post_send: entry_point("ibv_post_send", operations.post_send)?,
            post_receive: entry_point("ibv_post_recv", operations.post_recv)?,
            max_inline: if shape.inline > 0 { request.cap.max_inline_data as usize } else { 0 },
            port: nic.description.port.number,
            _parents: (nic.domain.clone(), cq.clone(), srq.cloned()),
        };
        let attributes = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_INIT,
            port_num: pair.port,
            pkey_index: nic.description.partition.index,
            qp_access_flags: nic.remote_access().0,
            ..Default::default()
        };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        pair.enter("ibv_modify_qp to INIT", attributes, mask)?;
        Ok(pair)
    }

    fn enter(&self, verb: &str, mut attributes: ibv_qp_attr, mask: Mask) -> Result<(), Error> {
        let mask = (mask | Mask::IBV_QP_STATE).0 as c_int;
        // SAFETY: the queue pair is alive.
        call(verb, unsafe { ibv_modify_qp(self.qp.raw(), &mut attributes, mask) })
    }

    fn address(&self, route: &Route) -> ibv_ah_attr {
        let mut address = ibv_ah_attr {
            dlid: route.lid,
            sl: route.service_level,
            port_num: self.port,
            ..Default::default()
        };
        if let Some(gid) = route.gid {
            address.is_global = 1;
            address.grh.dgid.raw = gid.octets();
            address.grh.sgid_index = route.source_index;
            address.grh.traffic_class = route.traffic_class;
            address.grh.hop_limit = u8::MAX;
        }
        address
    }
}

impl QueuePair for Qp {
    fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.qp.raw()).qp_num }
    }

    fn max_inline(&self) -> usize {
        self.max_inline
    }

    fn connect(&self, route: &Route) -> Result<(), Error> {
        let receiving = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_RTR,
            ah_attr: self.address(route),
            path_mtu: (route.mtu / 128).trailing_zeros(),
            dest_qp_num: route.queue,
            rq_psn: route.receive_psn,
            max_dest_rd_atomic: route.read_depth,
            min_rnr_timer: RNR_TIMER,
            ..Default::default()
        };
        let mask = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        self.enter("ibv_modify_qp to RTR", receiving, mask)?;
        let sending = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_RTS,
            sq_psn: route.send_psn,
            timeout: route.timeout,
            retry_cnt: route.retries,
            rnr_retry: RNR_RETRIES,
            max_rd_atomic: route.read_depth,
            ..Default::default()
        };
        let mask = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.enter("ibv_modify_qp to RTS", sending, mask)
    }

    #[inline]
    unsafe fn post(&self, id: u64, is_signalled: bool, work: Work<'_>) -> io::Result<()> {
        let flag = |is_set: bool, flag: Flags| if is_set { flag.0 } else { 0 };
        let send_flags = flag(is_signalled, Flags::IBV_SEND_SIGNALED);
        // SAFETY: zero is valid for every field. The bindings' `default` does this in a call.
        let mut request = ibv_send_wr { wr_id: id, send_flags, ..unsafe { mem::zeroed() } };
        match work {
            Work::Send { segments, immediate, is_inline } => {
                request.opcode = ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;
                request.sg_list = segments.as_ptr().cast_mut().cast();
                request.num_sge = segments.len() as c_int;
                request.send_flags |= flag(is_inline, Flags::IBV_SEND_INLINE);
                request.__bindgen_anon_1.imm_data = immediate;
            }
            Work::Read { into, address, key } => {
                aim(&mut request, ibv_wr_opcode::IBV_WR_RDMA_READ, into);
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key);
            }
            Work::Write { from, address, key, is_inline } => {
                aim(&mut request, ibv_wr_opcode::IBV_WR_RDMA_WRITE, from);
                request.send_flags |= flag(is_inline, Flags::IBV_SEND_INLINE);
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key);
            }
            Work::Add { old, address, key, amount } => {
                aim(&mut request, ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, old);
                (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (address, key);
                request.wr.atomic.compare_add = amount;
            }
            Work::Swap { old, address, key, current, new } => {
                aim(&mut request, ibv_wr_opcode::IBV_WR_ATOMIC_CMP_AND_SWP, old);
                (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (address, key);
                (request.wr.atomic.compare_add, request.wr.atomic.swap) = (current, new);
            }
        }
        // SAFETY: the provider only reads the request, and the caller vouches for its memory.
        check(unsafe { (self.post_send)(self.qp.raw(), &mut request, &mut ptr::null_mut()) })
    }

    fn halt(&self) -> Result<(), Error> {
        let attributes = ibv_qp_attr { qp_state: ibv_qp_state::IBV_QPS_ERR, ..Default::default() };
        self.enter("ibv_modify_qp to ERR", attributes, Mask(0))
    }
}

impl Destroy for Qp {
    unsafe fn destroy(&mut self) -> bool {
        self.qp.destroy()
    }
}

/// Fills in a one-sided request's own end.
#[inline]
fn aim(request: &mut ibv_send_wr, opcode: ibv_wr_opcode::Type, local: &Segment) {
    request.opcode = opcode;
    request.sg_list = ptr::from_ref(local).cast_mut().cast();
    request.num_sge = 1;
}

impl ReceiveQueue for Qp {
    unsafe fn post_receives(
        &self,
        buffers: impl Iterator<Item = (u64, Segment)>,
    ) -> io::Result<()> {
        // SAFETY: the queue pair is alive, and the caller vouches for the buffers.
        unsafe { post_chain(self.post_receive, self.qp.raw(), buffers) }
    }
}
