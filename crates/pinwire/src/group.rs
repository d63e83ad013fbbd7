//! Ranks that can message each other.

use std::sync::Arc;

use pinwire_engine::PeerId;

use crate::startup::Endpoint;
use crate::{Error, Transport};

/// Ranks that can message each other.
#[derive(Clone)]
pub struct Group {
    endpoint: Arc<Endpoint>,
    rank: usize,
    size: usize,
}

impl Group {
    pub(crate) fn world(endpoint: Arc<Endpoint>, rank: usize, size: usize) -> Self {
        Self { endpoint, rank, size }
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// What carries the link to `rank`, if there is one.
    pub fn transport_to(&self, rank: usize) -> Option<Transport> {
        self.endpoint.transport_to(PeerId(rank.try_into().ok()?))
    }

    /// The RDMA device that is open, if any.
    pub fn device(&self) -> Option<&str> {
        self.endpoint.device()
    }

    /// Whether `rank` shares memory with this one.
    pub fn is_local(&self, rank: usize) -> bool {
        let host = |rank: usize| self.endpoint.host_of(PeerId(rank as u32));
        rank < self.size && host(rank) == host(self.rank)
    }

    /// Says goodbye, and waits for this rank's sends.
    pub fn close(self) -> Result<(), Error> {
        self.endpoint.close()
    }
}
