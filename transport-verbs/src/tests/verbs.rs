//! Tests on a real device, such as soft-RoCE. They fail if there is none.

use super::rig::Rig;
use crate::{Options, Verbs};

fn open() -> Verbs {
    Verbs::open(&Options::default()).unwrap_or_else(|error| panic!("{error}"))
}

pinwire_sim::conformance!(
    #[ignore = "needs an RDMA device"]
    Rig(open)
);
