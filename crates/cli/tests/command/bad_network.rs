//! The library between two guests, whose network loses packets and then goes down.

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use pinwire::{Builder, ErrorKind, Group, Result, Transport};

use crate::harness::{finish, pinwire};

pub(crate) fn run(command: &str) -> String {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    let output = Command::new("sh").args(["-ec", command]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A lost packet is sent again after a seventh of the timeout.
fn builder() -> Builder {
    Builder::new().link_timeout(Duration::from_secs(7))
}

/// Each rank sends the other a message of this length, and checks what it gets.
fn trade(world: &Group, turn: u32, len: u32) -> Result<()> {
    let other = 1 - world.rank();
    let message = |rank| (0..len).map(move |index| index.wrapping_mul(turn) ^ rank as u32);
    let sending = world.to(other).start_send(world.alloc_from(message(world.rank()))?);
    let (incoming, _) = world.from(other).take::<u32>()?;
    assert!(incoming.iter().copied().eq(message(other)), "turn {turn} was damaged");
    sending.wait().map(drop)
}

/// Each rank is also a job of its own, which has opened no device, and one joins the other.
fn meet_as_newcomers(world: &Group) -> Result<Group> {
    let alone = builder().transport(None).local(1, |alone| alone)?.remove(0);
    let listener = (world.rank() == 0).then(|| alone.listen("198.18.0.1:7070")).transpose()?;
    world.barrier()?;
    listener.map_or_else(|| alone.connect("198.18.0.1:7070"), |listener| listener.accept())
}

fn be_a_rank() -> Result<()> {
    let join = |transport| builder().transport(transport).init();
    let (verbs, tcp) = (join(Transport::Verbs)?, join(Transport::Tcp)?);
    let (other, pair) = (1 - tcp.rank(), meet_as_newcomers(&tcp)?);
    assert_eq!(pair.transport_to(other)?, Transport::Verbs);
    let groups = [verbs, tcp, pair];
    groups.iter().try_for_each(Group::connect_all)?;

    run("tc qdisc add dev eth0 root netem loss 2%");
    for (turn, len) in (1..=32).zip([1, 200, 3000, 20_000].into_iter().cycle()) {
        groups.iter().try_for_each(|group| trade(group, turn, len))?;
    }
    assert!(!run("tc -s qdisc show dev eth0").contains("dropped 0,"));
    run("tc qdisc del dev eth0 root");
    groups.iter().try_for_each(Group::barrier)?;

    thread::scope(|scope| {
        for group in &groups {
            scope.spawn(move || {
                let error = (1..).find_map(|turn| trade(group, turn, 3000).err()).unwrap();
                assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(other)));
                assert_eq!(group.shrink().unwrap_err().kind(), ErrorKind::Outnumbered);
            });
        }
        if other == 0 {
            // The other rank must first get the last barrier's message.
            run("sleep 2; ip link set eth0 down");
        }
    });
    println!("intact under loss, and an error when down");
    Ok(())
}

#[test]
#[ignore = "boots guests"]
fn guests_trade_intact_data_under_loss_and_fail_when_the_link_goes_down() {
    if env::var_os("PINWIRE_COORDINATOR").is_some() {
        return be_a_rank().unwrap();
    }
    let mut command = pinwire("soft-roce --hosts 2 --timeout 4m --");
    command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
    let job = finish(command.args(["--exact", "--ignored", "--nocapture"])).exited(0);
    assert_eq!(String::from_utf8_lossy(&job.stdout).matches("intact under loss").count(), 2);
}
