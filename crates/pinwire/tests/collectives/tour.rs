//! Every collective, at lengths that reach each algorithm, on every transport.

use std::thread;

use pinwire::{Builder, Group, Result, Sum, Transport, wait_all};

use crate::{TIME_LIMIT, on_built};

/// In `u64`s: empty, in the round, just past it, past its longest vector, and of two blocks.
const LENGTHS: &[usize] = &[0, 1, 3, 31, 256, 4097, 100_001];

fn numbers(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|index| (rank * 1_000_003 + index * 7) as u64 | 1).collect()
}

/// Composes affine maps of 32-bit numbers, whose order matters.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| (map as u32, (map >> 32) as u32));
    u64::from(a.wrapping_mul(c)) | u64::from(b.wrapping_mul(c).wrapping_add(d)) << 32
}

fn maps(rank: usize, len: usize) -> Vec<u64> {
    numbers(rank, len).into_iter().map(|number| number | (rank as u64 + 1) << 32).collect()
}

fn total(ranks: usize, len: usize, combine: fn(u64, u64) -> u64) -> Vec<u64> {
    let fold =
        |a: Vec<u64>, b: Vec<u64>| a.into_iter().zip(b).map(|(a, b)| combine(a, b)).collect();
    (0..ranks).map(|rank| maps(rank, len)).reduce(fold).unwrap_or_else(|| vec![0; len])
}

fn reductions(world: &Group, root: usize, len: usize) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (own, add) = (|| maps(me, len), u64::wrapping_add);
    let after = |call: &dyn Fn(&mut [u64]) -> Result<()>| {
        let mut data = own();
        call(&mut data).map(|()| data)
    };
    let (sum, composed) = (total(size, len, add), total(size, len, compose));
    assert!(after(&|data| world.all_reduce(data, Sum))? == sum);
    assert!(after(&|data| world.all_reduce_with(data, compose))? == composed);
    assert!(world.start_all_reduce(own(), Sum).wait()? == sum);
    let mut buf = world.alloc_from(own())?;
    let address = buf.as_ptr();
    world.all_reduce(&mut buf, Sum)?;
    assert!(buf[..] == sum && (len == 0 || buf.as_ptr() == address));
    assert!(world.start_all_reduce_with(world.alloc_from(own())?, compose).wait()?[..] == composed);

    let at_root = |result: &Vec<u64>| if me == root { result.clone() } else { own() };
    assert!(after(&|data| world.reduce_with(root, data, compose))? == at_root(&composed));
    assert!(world.start_reduce(root, own(), Sum).wait()? == at_root(&sum));
    assert!(world.start_reduce_with(root, own(), compose).wait()? == at_root(&composed));

    assert!(after(&|data| world.scan_with(data, compose))? == total(me + 1, len, compose));
    assert!(world.start_scan(own(), Sum).wait()? == total(me + 1, len, add));
    assert!(after(&|data| world.exclusive_scan_with(data, 0, compose))? == total(me, len, compose));
    assert!(world.start_exclusive_scan(own(), Sum).wait()? == total(me, len, add));
    assert!(world.start_scan_with(own(), compose).wait()? == total(me + 1, len, compose));
    let earlier = if me == 0 { vec![1; len] } else { total(me, len, compose) };
    assert!(world.start_exclusive_scan_with(own(), 1, compose).wait()? == earlier);

    let share = len * me / size..len * (me + 1) / size;
    let mut part = vec![0; share.len()];
    world.reduce_scatter_with(&own(), &mut part, compose)?;
    assert!(part == composed[share.clone()]);
    assert!(world.start_reduce_scatter_with(own(), vec![0; part.len()], compose).wait()?.1 == part);
    assert!(world.start_reduce_scatter(own(), part, Sum).wait()? == (own(), sum[share].to_vec()));
    Ok(())
}

fn moves(world: &Group, root: usize, len: usize) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (own, blank) = (|| numbers(me, len), |parts| vec![0; parts * len]);
    let everyones: Vec<_> = (0..size).flat_map(|rank| numbers(rank, len)).collect();
    let part_from = |rank| numbers(rank, size * len)[me * len..][..len].to_vec();

    let mut data = own();
    world.broadcast(root, &mut data)?;
    assert!(data == numbers(root, len));
    assert!(world.start_broadcast(root, world.alloc_from(own())?).wait()?[..] == data);

    let mut whole = blank(usize::from(me == root) * size);
    world.gather(root, &own(), &mut whole)?;
    assert!(me != root || whole == everyones);
    assert!(world.start_gather(root, own(), blank(whole.len() / len.max(1))).wait()?.1 == whole);

    let mut whole = blank(size);
    world.all_gather(&own(), &mut whole)?;
    assert!(whole == everyones);
    let frozen = world.alloc_from(own())?.freeze();
    assert!(world.start_all_gather(frozen, world.alloc(size * len)?).wait()?.1[..] == everyones);

    let outgoing = numbers(me, size * len);
    world.scatter(root, &outgoing, &mut data)?;
    assert!(data == part_from(root));
    assert!(world.start_scatter(root, outgoing.clone(), blank(1)).wait()?.1 == data);

    world.all_to_all(&outgoing, &mut whole)?;
    assert!(whole == (0..size).flat_map(part_from).collect::<Vec<_>>());
    assert!(world.start_all_to_all(outgoing.clone(), blank(size)).wait()? == (outgoing, whole));
    Ok(())
}

fn varying(world: &Group, root: usize, len: usize) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let part = |from: usize, to: usize| numbers(from * size + to, (from + to + 1) % 3 * len / 2);
    let (row, column) =
        (|| (0..size).map(|to| part(me, to)), |to| (0..size).map(move |from| part(from, to)));

    let mut data = part(me, 1);
    world.broadcast_varying(root, &mut data)?;
    assert!(data == part(root, 1));
    assert!(
        world.gather_varying(root, &part(me, 0))?.into_iter().eq(column(0).filter(|_| me == root))
    );
    assert!(world.all_gather_varying(&part(me, 0))?.into_iter().eq(column(0)));
    assert!(world.scatter_varying(root, row().collect())? == part(root, me));
    assert!(world.all_to_all_varying(row().collect())?.into_iter().eq(column(me)));

    let value = |rank: usize| (format!("rank {rank}"), Some("x".repeat(rank * len)));
    let values: Vec<_> = (0..size).map(value).collect();
    assert!(world.broadcast_value(root, (me == root).then(|| value(size)))? == value(size));
    assert!(world.gather_value(root, &value(me))? == values[..usize::from(me == root) * size]);
    assert!(world.all_gather_value(&value(me))? == values);
    assert!(world.scatter_value(root, &values)? == value(me));

    let at_root = usize::from(me == root) * size;
    let (sent, gathered, everyones, dealt, swapped) = wait_all((
        world.start_broadcast_varying(root, part(me, 1)),
        world.start_gather_varying(root, part(me, 0)),
        world.start_all_gather_varying(part(me, 0)),
        world.start_scatter_varying(root, row().collect()),
        world.start_all_to_all_varying(row().collect()),
    ))?;
    assert!(sent == part(root, 1) && dealt == part(root, me));
    assert!(gathered.into_iter().eq(column(0).take(at_root)));
    assert!(everyones.into_iter().eq(column(0)) && swapped.into_iter().eq(column(me)));
    let results = wait_all((
        world.start_broadcast_value(root, Some(value(me))),
        world.start_gather_value(root, &value(me)),
        world.start_all_gather_value(&value(me)),
        world.start_scatter_value(root, &values),
    ))?;
    assert!(results == (value(root), values[..at_root].to_vec(), values, value(me)));
    Ok(())
}

fn tour(world: Group) -> Result<()> {
    for (index, &len) in LENGTHS.iter().enumerate() {
        let root = (index + 1) % world.size();
        reductions(&world, root, len)?;
        moves(&world, root, len)?;
        varying(&world, root, len)?;
        world.barrier()?;
    }
    world.close()
}

fn tour_on(transport: Transport, sizes: &[usize]) {
    sizes.iter().for_each(|&size| on_built(Builder::new().transport(transport), size, tour));
}

/// Runs these of a job's four ranks as threads. Each gives back its transports, in rank order.
fn tour_as(ranks: impl Iterator<Item = (usize, Builder)>) -> Vec<String> {
    let run = |builder: Builder| -> Result<String> {
        let world = builder.size(4).init()?;
        let transports = (0..4).map(|rank| Ok(world.transport_to(rank)?.to_string()));
        let transports = transports.collect::<Result<Vec<_>>>()?.join(" ");
        tour(world).map(|()| transports)
    };
    let threads: Vec<_> =
        ranks.map(|(rank, builder)| thread::spawn(move || run(builder.rank(rank)))).collect();
    threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).collect()
}

#[test]
fn every_collective_is_right_over_shared_memory() {
    tour_on(Transport::Shm, &[1, 2, 3, 9]);
}

#[test]
fn every_collective_is_right_over_tcp() {
    tour_on(Transport::Tcp, &[2, 5]);
}

/// Five blocks fill a chain of three ranks, and more than one window of a reduce.
#[test]
fn vectors_of_more_blocks_than_ranks_are_right() {
    for transport in [Transport::Shm, Transport::Tcp] {
        on_built(Builder::new().transport(transport), 3, |world| {
            let len = 270_001;
            reductions(&world, 1, len)?;
            let mut data = numbers(world.rank(), len);
            world.broadcast(1, &mut data)?;
            assert!(data == numbers(1, len));
            world.close()
        });
    }
}

#[test]
fn every_collective_is_right_when_nothing_may_be_lent_and_little_stored() {
    on_built(Builder::new().lend_limit(0).budget(64 << 10), 3, tour);
}

#[test]
fn every_collective_is_right_when_only_some_ranks_share_memory() {
    let transports = pinwire_sim::deadline(TIME_LIMIT, || {
        let job =
            Builder::new().coordinator(format!("@tour-{}", std::process::id())).secret("tour");
        let asked = [None, Some(Transport::Tcp), None, None];
        tour_as(asked.map(|transport| job.clone().transport(transport)).into_iter().enumerate())
    });
    assert_eq!(transports[0], "shm tcp shm shm");
}

#[cfg(feature = "verbs")]
#[test]
#[ignore = "needs an RDMA device"]
fn every_collective_is_right_over_verbs() {
    tour_on(Transport::Verbs, &[3]);
}

#[cfg(feature = "verbs")]
#[test]
#[ignore = "boots guests"]
fn every_collective_is_right_on_two_guests_with_two_ranks_each() {
    use std::{env, process};

    if let Ok(guest) = env::var("PINWIRE_RANK") {
        let first = 2 * guest.parse::<usize>().unwrap();
        let ranks = [first, first + 1].map(|rank| (rank, Builder::new().transport(None)));
        return tour_as(ranks.into_iter()).iter().for_each(|links| println!("links: {links}"));
    }
    // Testing the whole workspace builds the command, one directory above the test programs.
    let (program, name) =
        (env::current_exe().unwrap(), thread::current().name().unwrap().to_owned());
    let mut command = process::Command::new("timeout");
    command.arg("400").arg(program.ancestors().nth(2).unwrap().join("pinwire"));
    command.args(["soft-roce", "--hosts", "2", "--"]).arg(&program);
    let output = command.args([&name, "--exact", "--ignored", "--nocapture"]).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    for links in ["links: shm shm verbs verbs", "links: verbs verbs shm shm"] {
        assert_eq!(text.matches(links).count(), 2, "{text}");
    }
}
