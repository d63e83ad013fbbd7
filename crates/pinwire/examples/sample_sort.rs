//! Sorts keys that are spread over the ranks: `pinwire run -n 4 -- sample_sort`.

use std::hash::{DefaultHasher, Hash, Hasher};

use pinwire::{Group, Result, Sum};

fn main() -> Result<()> {
    let world = pinwire::init()?;
    let keys = sort(&world, random_keys(world.rank(), 1_000_000))?;
    let first = world.exclusive_scan_one(keys.len(), Sum)?;
    println!("rank {} holds places {first} to {}", world.rank(), first + keys.len());
    world.close()
}

/// Returns this rank's run of the sorted keys. Earlier ranks have smaller ones.
fn sort(world: &Group, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    keys.sort_unstable();
    let mut samples = world.all_gather_varying(&evenly_spaced(&keys, world.size()))?.concat();
    samples.sort_unstable();

    let mut buckets = vec![Vec::new(); world.size()];
    let splitters = evenly_spaced(&samples, world.size() - 1);
    for key in keys {
        buckets[splitters.partition_point(|&splitter| splitter < key)].push(key);
    }

    let mut keys = world.all_to_all_varying(buckets)?.concat();
    // A stable sort finds the runs that are sorted already, and merges them.
    keys.sort();
    Ok(keys)
}

/// The keys that cut `sorted` into `count + 1` equal runs, or none if it is empty.
fn evenly_spaced(sorted: &[u64], count: usize) -> Vec<u64> {
    (1..=count).filter_map(|cut| sorted.get(cut * sorted.len() / (count + 1)).copied()).collect()
}

fn random_keys(rank: usize, count: usize) -> Vec<u64> {
    let key = |index| {
        let mut hasher = DefaultHasher::new();
        (rank, index).hash(&mut hasher);
        hasher.finish()
    };
    (0..count).map(key).collect()
}

#[test]
fn the_ranks_runs_are_all_the_keys_in_order() {
    pinwire_sim::deadline(std::time::Duration::from_secs(240), || {
        for (ranks, count) in [(1, 100), (2, 0), (5, 1), (7, 5000)] {
            // Rank 0 has no keys unless it is alone, and many keys are equal.
            let keys = |rank| -> Vec<_> {
                let count = if rank == 0 && ranks > 1 { 0 } else { count };
                random_keys(rank, count).into_iter().map(|key| key % 9000).collect()
            };
            let runs = pinwire::local(ranks, |world| sort(&world, keys(world.rank())).unwrap());
            let mut all: Vec<_> = (0..ranks).flat_map(keys).collect();
            all.sort_unstable();
            assert_eq!(runs.unwrap().concat(), all);
        }
    });
}
