use std::fs;
use std::sync::OnceLock;
use std::time::Duration;

use pinwire::{Any, Builder, ErrorKind, Transport};
use rustix::process::Signal;

use crate::harness::{Program, all_to_all, await_release, by_hand, eventually, fate_of, report};

const TRANSPORTS: [&str; 2] = ["PINWIRE_TRANSPORT=shm", "PINWIRE_TRANSPORT=tcp"];

#[test]
fn a_process_with_no_launcher_is_a_group_of_one() {
    Program::new(report).start("").await_output("rank 0 of 1: shm.");
}

#[test]
fn a_misspelt_variable_is_an_error_from_init() {
    Program::new(report)
        .start("PINWIRE_TRANSPROT=tcp")
        .fails_with(&["Setting: ", "PINWIRE_TRANSPORT"]);
}

#[test]
fn a_launcher_that_has_gone_is_an_error_from_init() {
    let mut rank = Program::new(report).start("PMI_FD=999 PMI_RANK=0 PMI_SIZE=2");
    rank.fails_with(&["Startup: ", "PMI_FD 999"]);
}

#[test]
fn no_rank_waits_for_one_that_cannot_open_its_device() {
    let program = Program::new(report);
    let coordinator = format!("@no-device-{}", std::process::id());
    let settings = ["PINWIRE_TRANSPORT=verbs PINWIRE_DEVICE=absent", ""];
    let ranks = [0, 1].map(|rank| {
        let place = by_hand(rank, 2, &coordinator);
        program.start(&format!("{place} PINWIRE_STARTUP_TIMEOUT=1h {}", settings[rank]))
    });
    ranks.into_iter().for_each(|mut rank| rank.fails_with(&["verbs"]));
}

#[test]
fn a_link_is_made_on_first_use_and_holds_one_descriptor() {
    const RANKS: usize = 6;
    let program = Program::new(|| {
        let world = pinwire::init()?;
        // Waiting for any rank makes no link.
        let receive = || world.from(Any).recv_vec::<u8>().map(drop);
        if world.rank() != 0 {
            receive()?;
            world.to(0).send(&[1u8])?;
            return receive();
        }
        let mut counts = Vec::new();
        for peer in 1..RANKS {
            assert_eq!(world.counters(peer)?.transport, None);
            world.to(peer).send(&[1u8])?;
            receive()?;
            counts.push(fs::read_dir("/proc/self/fd").unwrap().count());
        }
        assert!(counts.windows(2).all(|pair| pair[1] == pair[0] + 1), "{counts:?}");
        (1..RANKS).try_for_each(|peer| world.to(peer).send(&[1u8]))
    });
    for transport in TRANSPORTS {
        program.job(RANKS, transport).iter_mut().for_each(|rank| drop(rank.succeeds()));
    }
}

#[test]
fn sixty_four_processes_complete_an_all_to_all() {
    for (rank, mut process) in Program::new(report).job(64, "").into_iter().enumerate() {
        assert!(process.succeeds().contains(&format!("rank {rank} of 64:{}.", " shm".repeat(64))));
    }
}

#[test]
fn two_hundred_and_fifty_six_processes_complete_the_collective_all_to_all() {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        let me = world.rank() as u32;
        let outgoing: Vec<_> = (0..256).map(|peer| me << 8 | peer).collect();
        let mut incoming = [0; 256];
        world.all_to_all(&outgoing, &mut incoming)?;
        assert!(incoming.into_iter().eq((0..256).map(|peer| peer << 8 | me)));
        println!("all arrived");
        world.close()
    });
    for mut process in program.job(256, "") {
        assert!(process.succeeds().contains("all arrived"));
    }
}

#[test]
fn an_exit_with_no_drop_delivers_its_sends_and_says_goodbye() {
    let program = Program::new(|| {
        static WORLD: OnceLock<pinwire::Group> = OnceLock::new();
        let world = WORLD.get_or_init(|| pinwire::init().unwrap());
        let message = vec![7u8; 4 << 20];
        match world.rank() {
            0 => drop(world.to(1).start_send(message)),
            1 => assert!(world.from(0).recv_vec::<u8>()?.0 == message),
            _ => {}
        }
        assert!(world.rank() == 0 || fate_of(world, 0) == ErrorKind::PeerLeft);
        Ok(())
    });
    for transport in TRANSPORTS {
        program.job(3, transport).iter_mut().for_each(|rank| drop(rank.succeeds()));
    }
}

#[test]
fn ranks_that_never_talked_to_a_killed_rank_learn_of_it_and_carry_on() {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        if world.rank() == 0 {
            await_release();
        }
        // Waiting for any rank makes no link, and ranks 3 and 5 have no control connection to 0.
        let error = world.from(Any).tag(9).recv_vec::<u8>().unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(0)));
        let (next, previous) = (world.rank() % 7 + 1, (world.rank() + 5) % 7 + 1);
        world.to(next).send(&[1u8])?;
        world.from(previous).recv_vec::<u8>().map(drop)
    });
    for transport in TRANSPORTS {
        let mut ranks = program.job(8, transport);
        ranks[0].await_output("ready");
        ranks[0].signal(Signal::KILL);
        ranks[1..].iter_mut().for_each(|rank| drop(rank.succeeds()));
    }
}

#[test]
fn stopped_ranks_are_not_dead_and_hold_up_no_other_link() {
    const LAST: usize = 11;
    let program = Program::new(|| {
        let world = pinwire::init()?;
        if world.rank() != LAST {
            await_release();
        }
        if world.rank() != 0 {
            world.from(0).recv_vec::<u8>()?;
            return world.to(0).send(&[2u8]);
        }
        (1..=LAST).for_each(|peer| drop(world.to(peer).start_send(vec![1u8])));
        world.from(LAST).recv_vec::<u8>()?;
        let silence = world.from(1).timeout(Duration::from_secs(3)).recv_vec::<u8>().unwrap_err();
        println!("waited: {:?}", silence.kind());
        (1..LAST).try_for_each(|peer| world.from(peer).recv_vec::<u8>().map(drop))
    });
    let mut ranks = program.job(LAST + 1, "PINWIRE_TRANSPORT=tcp PINWIRE_SILENCE_TIMEOUT=2s");
    ranks[..LAST].iter_mut().for_each(|rank| rank.await_output("ready"));
    ranks[1..LAST].iter().for_each(|rank| rank.signal(Signal::STOP));
    ranks.iter_mut().for_each(|rank| rank.release());
    ranks[0].await_output("waited: Timeout");
    ranks[1..LAST].iter().for_each(|rank| rank.signal(Signal::CONT));
    ranks.iter_mut().for_each(|rank| drop(rank.succeeds()));
}

#[test]
fn no_thread_or_descriptor_outlives_a_job() {
    let program = Program::new(|| {
        let count = |what| fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
        let run = |transport| {
            Builder::new().transport(transport).local(6, |world| all_to_all(&world).unwrap())
        };
        let before = (count("task"), count("fd"));
        run(Transport::Shm)?;
        run(Transport::Tcp)?;
        assert_eq!(count("fd"), before.1);
        // The kernel lists a thread for a moment after it has been joined.
        assert!(eventually(|| count("task") == before.0));
        Ok(())
    });
    program.start("").succeeds();
}
