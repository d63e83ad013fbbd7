//! Questions about a rank that has finished, and that was never contacted.

use pinwire::{Any, Builder, ErrorKind, Transport};

use crate::harness::with_deadline;

fn ask_about_a_finished_rank(asked: Option<Transport>, expected: Transport) {
    let job = Builder::new().transport(asked);
    let outcomes = with_deadline(move || {
        job.local(2, |world| {
            if world.rank() == 1 {
                return None;
            }
            // A receive from any rank makes no link.
            assert_eq!(world.from(Any).recv_vec::<u8>().unwrap_err().kind(), ErrorKind::PeerLeft);
            let transport = world.transport_to(1).unwrap();
            world.connect_all().unwrap();
            assert_eq!(world.counters(1).unwrap().transport, None);
            assert_eq!(world.to(1).send(&[0u8]).unwrap_err().kind(), ErrorKind::PeerLeft);
            Some(transport)
        })
    });
    assert_eq!(outcomes.unwrap(), [Some(expected), None]);
}

#[test]
fn a_finished_rank_has_the_transport_that_it_would_have_had() {
    ask_about_a_finished_rank(None, Transport::Shm);
    ask_about_a_finished_rank(Some(Transport::Shm), Transport::Shm);
    ask_about_a_finished_rank(Some(Transport::Tcp), Transport::Tcp);
}

#[test]
#[cfg(feature = "verbs")]
#[ignore = "needs an RDMA device"]
fn a_finished_rank_would_have_had_verbs() {
    ask_about_a_finished_rank(Some(Transport::Verbs), Transport::Verbs);
}
