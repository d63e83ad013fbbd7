//! What a shrink does for the messages that were lost with a rank.

use std::process;

use pinwire::Sum;

use crate::harness::*;

#[apply(on_every_transport!)]
fn close_does_not_report_a_loss_that_a_shrink_dealt_with(job: Job) {
    job.become_rank(|world| {
        let halo = world.duplicate().unwrap();
        if world.rank() == 2 {
            (0..2).for_each(|rank| _ = halo.from(rank).probe().unwrap());
            process::abort();
        }
        // One send is dropped before it fails, one after, and one outlives the shrink.
        let start = || halo.to(2).start_send(pattern(0, 4 * job.large()));
        drop(start());
        let (mut failed, kept) = (start(), start());
        assert!(failed.wait_timeout(AMPLE));
        drop(failed);
        let survivors = world.shrink().unwrap();
        drop((kept, halo, world));
        assert_eq!(survivors.all_reduce_one(1, Sum).unwrap(), 2);
        survivors.close().unwrap();
    });
    let outputs = job.launch((0..3).map(|_| job.rerun(THIS_PROGRAM)));
    outputs[..2].iter().for_each(|output| _ = succeeded(output));
}
