//! Sparse exchanges, and varying lengths into existing storage.

use pinwire_memory::Span;
use pinwire_sim::conformance::TIME_LIMIT;
use pinwire_sim::{Chooser, Profile, deadline, for_seeds};

use super::case::{Case, ITEM, Item, items};
use super::cluster::{Cluster, Hosts, Rank};
use super::reference::{any_case, any_cluster};
use crate::collective::algorithm::Tuning;
use crate::collective::parts::{Offer, Parts, Source};
use crate::collective::signature::{Kind, Signature};
use crate::{ErrorKind, Plain, Result};

const BLANK: Item = [7; 3];

type Sparse = Vec<(usize, Vec<Item>)>;

async fn exchange(rank: &Rank, parts: Sparse) -> Result<Sparse> {
    let (Offer { input, dealt }, signature) =
        (Offer::sparse(parts), Signature::varying(Kind::Sparse, Item::INFO));
    let (dealt, result) =
        rank.call(signature, async |call| call.run_varying(&input, dealt, 1 << 20).await).await;
    result.map(|()| {
        dealt.ranks.into_iter().zip(dealt.parts.into_iter().map(Span::into_vec)).collect()
    })
}

/// What each rank sends.
fn any_sparse(chooser: &Chooser, size: usize) -> Vec<Sparse> {
    let part = |_| (chooser.below(size), items(chooser.below(1000), chooser.pick(&[0, 1, 60])));
    (0..size).map(|_| (0..chooser.pick(&[0, 1, 3, 20])).map(part).collect()).collect()
}

fn arriving(all: &[Sparse], me: usize) -> Sparse {
    let from = |(from, parts): (usize, &Sparse)| {
        Vec::from_iter(
            parts.iter().filter(|(to, _)| *to == me).map(|(_, part)| (from, part.clone())),
        )
    };
    all.iter().enumerate().flat_map(from).collect()
}

#[test]
fn sparse_exchanges_in_a_row_bring_each_part_once_and_in_order() {
    for_seeds(120, |chooser| {
        let cluster = any_cluster(&chooser, 1);
        let rounds = [(); 3].map(|()| any_sparse(&chooser, cluster.size()));
        cluster.run(async |rank| {
            for all in &rounds {
                let arrived = exchange(rank, all[rank.number()].clone()).await.unwrap();
                assert!(arrived == arriving(all, rank.number()));
            }
        });
    });
}

#[test]
fn a_sparse_exchange_costs_a_rank_its_neighbours_and_the_logarithm_of_the_size() {
    deadline(TIME_LIMIT, || {
        let (size, log) = (1024, 10);
        let cluster =
            Cluster::new(size, Hosts::Each, Tuning::DEFAULT, Profile::STEADY, Chooser::seeded(0));
        let distances = [1, 32, size - 32, size - 1];
        cluster.run(async |rank| {
            let parts = distances.map(|distance| ((rank.number() + distance) % size, vec![BLANK]));
            assert_eq!(exchange(rank, parts.into()).await.unwrap().len(), distances.len());
        });
        // A digest, a length and some notices at each step.
        let most = (3 * log + distances.len(), 16 * log + distances.len() * (8 * log + ITEM));
        for (messages, bytes) in cluster.sent(|_, _| true) {
            assert!(messages <= most.0 && bytes <= most.1, "{messages} messages of {bytes} bytes");
        }
    });
}

/// A call that fills storage.
struct Stored {
    kind: Kind,
    size: usize,
    root: usize,
    lens: Vec<usize>,
}

impl Stored {
    fn any(chooser: &Chooser, size: usize) -> Self {
        let kind = chooser.pick(&[Kind::Gather, Kind::AllGather, Kind::Scatter, Kind::AllToAll]);
        let longest = chooser.pick(&[0, 1, 12, 90]);
        let lens =
            (0..size * size).map(|_| chooser.within(0..=longest) * chooser.below(2)).collect();
        Self { kind, size, root: chooser.below(size), lens }
    }

    fn part(&self, from: usize, to: usize) -> Vec<Item> {
        let index = match self.kind {
            Kind::Gather if to != self.root => return Vec::new(),
            Kind::Scatter if from != self.root => return Vec::new(),
            Kind::AllGather => from,
            _ => from * self.size + to,
        };
        items(index, self.lens[index])
    }

    fn expected(&self, me: usize) -> Vec<Vec<Item>> {
        (0..self.size).map(|from| self.part(from, me)).collect()
    }

    /// Returns the storage too.
    async fn run(&self, rank: &Rank, room: usize) -> (Vec<Item>, Result<Vec<usize>>) {
        let (me, is_rooted) = (rank.number(), matches!(self.kind, Kind::Gather | Kind::Scatter));
        let row: Vec<_> = (0..self.size).map(|to| self.part(me, to)).collect();
        let (input, parts) = match self.kind {
            Kind::Gather | Kind::AllGather => (row[self.root].clone(), Parts::default()),
            _ => (row.concat(), Parts::of_lengths(row.iter().map(|part| part.len() * ITEM))),
        };
        let (input, mut storage) =
            (Source::Shared(Span::from(input).into()), vec![BLANK; room].into());
        let (root, varying) =
            (is_rooted.then_some(self.root), Signature::varying(self.kind, Item::INFO));
        let signature = Signature { root, fills_storage: true, ..varying };
        let (lengths, result) =
            rank.call(signature, async |call| call.store(&input, &parts, &mut storage).await).await;
        (storage.into_vec(), result.map(|()| lengths))
    }

    fn room(&self, me: usize) -> usize {
        self.expected(me).concat().len()
    }
}

#[test]
fn storage_is_filled_or_else_every_rank_fails_and_none_writes() {
    for_seeds(400, |chooser| {
        let cluster = any_cluster(&chooser, 1);
        let (case, short) = (Stored::any(&chooser, cluster.size()), chooser.below(cluster.size()));
        cluster.run(async |rank| {
            let (me, parts) = (rank.number(), case.expected(rank.number()));
            if case.room(short) > 0 {
                let room = case.room(me) - usize::from(me == short);
                let (storage, result) = case.run(rank, room).await;
                let error = result.unwrap_err();
                assert_eq!((error.kind(), error.rank()), (ErrorKind::ShortBuffer, Some(short)));
                assert!(storage == vec![BLANK; room]);
            }
            let (storage, lengths) = case.run(rank, case.room(me) + me % 2).await;
            assert!(storage == [parts.concat(), vec![BLANK; me % 2]].concat());
            let has_lengths = case.kind != Kind::Gather || me == case.root;
            assert!(parts.iter().filter(|_| has_lengths).map(Vec::len).eq(lengths.unwrap()));
        });
    });
}

#[test]
fn beside_any_other_call_they_are_a_disagreement() {
    for_seeds(200, |chooser| {
        let cluster = any_cluster(&chooser, 2);
        let size = cluster.size();
        let (stored, sparse, other) =
            (Stored::any(&chooser, size), any_sparse(&chooser, size), any_case(&chooser, size));
        let (dissenter, first) = (chooser.below(size), chooser.below(3));
        cluster.run(async |rank| {
            let me = rank.number();
            let result = match (first + usize::from(me == dissenter)) % 3 {
                0 => stored.run(rank, stored.room(me)).await.1.map(drop),
                1 => exchange(rank, sparse[me].clone()).await.map(drop),
                _ => other.run(rank).await.1,
            };
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Disagreement);
            Case::new(Kind::Barrier, size, 0).run(rank).await.1.unwrap();
        });
    });
}

#[test]
fn after_a_death_at_any_moment_each_survivor_has_the_right_parts_or_the_dead_ranks_number() {
    for_seeds(300, |chooser| {
        let cluster = any_cluster(&chooser, 2);
        let (size, is_sparse) = (cluster.size(), chooser.one_in(2));
        let (stored, sparse, dead) =
            (Stored::any(&chooser, size), any_sparse(&chooser, size), chooser.below(size));
        let program = async |rank: &Rank| {
            let me = rank.number();
            if is_sparse {
                return exchange(rank, sparse[me].clone())
                    .await
                    .map(|it| it == arriving(&sparse, me));
            }
            let (storage, result) = stored.run(rank, stored.room(me)).await;
            assert_eq!(storage.len(), stored.room(me));
            result.map(|_| storage == stored.expected(me).concat())
        };
        let mut run = cluster.start(&program);
        run.step_at_most(chooser.below(chooser.pick(&[10, 40, 200]) * size));
        run.kill(dead);
        for survivor in (0..size).filter(|&rank| rank != dead) {
            cluster.report_death(survivor, dead);
            run.advance(survivor);
        }
        while run.step() {}
        for (_, outcome) in run.results.into_iter().enumerate().filter(|&(rank, _)| rank != dead) {
            match outcome.expect("it hangs") {
                Ok(is_right) => assert!(is_right),
                Err(error) => {
                    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(dead)))
                }
            }
        }
    });
}
