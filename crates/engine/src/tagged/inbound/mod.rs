//! Receiving. `delivery` has the state, and pairs messages with receives. It is driven by the
//! program's `calls`, and by the `arrivals` from peers.

mod arrivals;
mod calls;
mod delivery;

pub(crate) use self::delivery::Inbound;
