//! A port that goes down and comes back at random moments, between two guests.

use std::time::Duration;
use std::{env, thread};

use pinwire::{Builder, ErrorKind, Group, Result, Transport};
use pinwire_sim::Chooser;

use crate::bad_network::run;
use crate::harness::{finish, pinwire};

/// Rank 0 says whether to go on, and rank 1 says it back.
fn ping_pong(world: &Group, goes_on: impl Fn() -> bool) -> Result<()> {
    let (other, mut ball) = (1 - world.rank(), [1u8]);
    while ball == [1] {
        if other == 1 {
            world.to(1).send(&[u8::from(goes_on())])?;
        }
        world.from(other).recv_into(&mut ball)?;
        if other == 0 {
            world.to(0).send(&ball)?;
        }
    }
    Ok(())
}

/// The ranks meet over `eth0`, which stays up, and their verbs links use `eth1`.
fn be_a_rank(flaps: u64) -> Result<()> {
    let builder = Builder::new().interface("eth0").link_timeout(Duration::from_secs(3));
    let steady = builder.clone().transport(Transport::Tcp).init()?;
    for seed in 0..flaps {
        let (world, dice) = (builder.clone().device("rxe1").init()?, Chooser::seeded(seed));
        world.barrier()?;
        let (victim, before, down) = (dice.below(2), dice.below(300), dice.pick(&[0.1, 0.5, 2.0]));
        let outcome = thread::scope(|scope| {
            let flap = scope.spawn(|| {
                thread::sleep(Duration::from_millis(before as u64));
                if steady.rank() == victim {
                    run(&format!("ip link set eth1 down; sleep {down}; ip link set eth1 up"));
                    run("until rdma link show rxe1/1 | grep -q ACTIVE; do sleep 0.05; done");
                }
                steady.barrier().unwrap();
            });
            ping_pong(&world, || !flap.is_finished())
        });
        if let Err(error) = &outcome {
            assert_eq!(error.kind(), ErrorKind::PeerLost, "seed {seed}: {error}");
            assert!(error.to_string().contains("on rxe1:1"), "seed {seed}: {error}");
        }
        println!("flap of seed {seed}: {outcome:?}");
        steady.barrier()?;
    }
    Ok(())
}

#[test]
#[ignore = "boots guests"]
fn guests_outlive_each_flap_of_a_port_or_fail_with_its_name() {
    let flaps = env::var("FLAPS").map_or(4, |count| count.parse().unwrap());
    if env::var_os("PINWIRE_COORDINATOR").is_some() {
        return be_a_rank(flaps).unwrap();
    }
    let mut command = pinwire("soft-roce --hosts 2 --devices 2 --timeout 270s --");
    command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
    let job = finish(command.args(["--exact", "--ignored", "--nocapture"])).exited(0);
    let report = String::from_utf8_lossy(&job.stdout);
    println!("{report}");
    assert_eq!(report.matches("flap of seed").count() as u64, 2 * flaps);
}
