//! Ranks under valgrind.

use pinwire::Result;

use crate::harness::Program;

/// Trades slices, buffers and gifts of lengths that take each way through shared memory.
fn trade() -> Result<()> {
    let world = pinwire::init()?;
    let other = 1 - world.rank();
    for len in [8, 32 << 10, 300 << 10] {
        let bytes = vec![7u8; len];
        for _ in 0..10 {
            let mut arrived = vec![0; len];
            world.exchange(other, other).send_recv(&bytes, &mut arrived)?;
            assert!(arrived == bytes);
        }
        let sending = world.to(other).start_send(world.alloc_from(bytes.iter().copied())?);
        assert!(world.from(other).recv_vec::<u8>()?.0 == bytes);
        world.to(other).give(sending.wait()?)?;
        assert!(world.from(other).take::<u8>()?.0[..] == bytes);
    }
    world.close()
}

#[test]
#[ignore = "needs valgrind"]
fn shm_messages_arrive_under_valgrind_and_memcheck_is_quiet() {
    let program = Program::new(trade);
    for tool in ["none", "memcheck"] {
        let prefix = format!("PINWIRE_TRANSPORT=shm valgrind -q --error-exitcode=9 --tool={tool}");
        for mut rank in program.job(2, &prefix) {
            rank.succeeds();
        }
    }
}
