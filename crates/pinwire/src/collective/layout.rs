//! Who shares a host with whom, and who talks to whom in the agreement round.

/// How many ranks report to one in a level of a tree. Reading a message costs far less than waiting
/// for it, above all when ranks share cores.
const RADIX: usize = 8;
const DIRECT_ON_ONE_HOST: usize = 4;
const DIRECT_BETWEEN_HOSTS: usize = 3;
/// The largest group whose round can be direct.
pub(super) const MOST_DIRECT: usize = DIRECT_ON_ONE_HOST;

/// Some of a group's ranks, this one among them.
#[derive(Clone, Debug)]
pub(super) struct Team {
    pub(super) ranks: Vec<usize>,
    /// This rank's index in `ranks`.
    pub(super) me: usize,
}

impl Team {
    fn including(rank: usize, ranks: Vec<usize>) -> Option<Self> {
        ranks.iter().position(|&member| member == rank).map(|me| Self { ranks, me })
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.ranks.len()
    }

    /// The index that is `distance` places after this rank's, around the ring.
    pub(super) fn after(&self, distance: usize) -> usize {
        (self.me + distance) % self.size()
    }

    /// The index that is `distance` places before this rank's. The distance is at most the size.
    pub(super) fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance)
    }
}

/// One rank's part in a round: up a tree, across a butterfly of the trees' tops, and down again.
/// Each step joins neighbouring runs of ranks, so operands keep their order.
#[derive(Debug, Default)]
pub(super) struct Plan {
    children: Vec<usize>,
    parent: Option<usize>,
    partners: Vec<usize>,
}

/// One step of a [`Plan`], with the other rank.
#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    /// Sends this rank's message.
    Post(usize),
    /// Merges in the message of later ranks.
    Append(usize),
    /// Merges this rank's message into that of earlier ranks, as they do themselves, so that both get
    /// the same bits.
    Prepend(usize),
    /// Takes the result.
    Adopt(usize),
}

impl Plan {
    fn moves(&self, me: usize) -> Vec<Move> {
        let up = self.children.iter().map(|&child| Move::Append(child));
        let across = self.partners.iter().flat_map(|&other| {
            [Move::Post(other), if other < me { Move::Prepend(other) } else { Move::Append(other) }]
        });
        let top = self.parent.iter().flat_map(|&parent| [Move::Post(parent), Move::Adopt(parent)]);
        let down = self.children.iter().rev().map(|&child| Move::Post(child));
        up.chain(across).chain(top).chain(down).collect()
    }

    /// Adds this rank's part in a tree over `ranks`, whose top is the first.
    fn climb(&mut self, ranks: &[usize], me: usize) {
        let mut stride = 1;
        while stride < ranks.len() && self.parent.is_none() {
            match me % (stride * RADIX) {
                0 => self.children.extend(ranks[me..].iter().step_by(stride).take(RADIX).skip(1)),
                above => self.parent = Some(ranks[me - above]),
            }
            stride *= RADIX;
        }
    }

    /// Cuts `team` into a power of two of trees, and joins their tops.
    fn join(&mut self, team: &Team, trees: usize) {
        let start = |tree: usize| (tree * team.size()).div_ceil(trees);
        let tree = team.me * trees / team.size();
        self.climb(&team.ranks[start(tree)..start(tree + 1)], team.me - start(tree));
        if self.parent.is_none() {
            self.partners = powers_below(trees).map(|bit| team.ranks[start(tree ^ bit)]).collect();
        }
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.children.iter().chain(&self.parent).chain(&self.partners).copied()
    }
}

/// A group's ranks by host.
#[derive(Debug)]
pub(super) struct Layout {
    /// In the order of their first ranks, which are their leaders.
    pub(super) hosts: Vec<Vec<usize>>,
    /// The ranks on this host.
    pub(super) host: Team,
    pub(super) plan: Plan,
    pub(super) moves: Vec<Move>,
}

impl Layout {
    pub(super) fn new(hosts: Vec<Vec<usize>>, rank: usize) -> Self {
        let host = hosts.iter().find_map(|ranks| Team::including(rank, ranks.clone()));
        let host = host.unwrap_or(Team { ranks: vec![rank], me: 0 });
        let mut layout = Self { hosts, host, plan: Plan::default(), moves: Vec::new() };
        let (mut plan, size) = (Plan::default(), layout.host.size());
        if layout.is_one_host() {
            plan.join(&layout.host, size.div_ceil(RADIX).next_power_of_two());
        } else {
            plan.climb(&layout.host.ranks, layout.host.me);
            if let Some((leaders, _)) = layout.leaders(0) {
                plan.join(&leaders, 1 << leaders.size().ilog2());
            }
        }
        (layout.moves, layout.plan) = (plan.moves(rank), plan);
        layout
    }

    #[inline]
    pub(super) fn is_one_host(&self) -> bool {
        self.hosts.len() == 1
    }

    /// Whether ranks are so few that a message from each to each beats a second step.
    pub(super) fn suits_direct_round(&self) -> bool {
        let size: usize = self.hosts.iter().map(Vec::len).sum();
        size <= if self.is_one_host() { DIRECT_ON_ONE_HOST } else { DIRECT_BETWEEN_HOSTS }
    }

    /// Whether there are several hosts, and a leader with ranks to speak for.
    pub(super) fn has_two_levels(&self) -> bool {
        !self.is_one_host() && self.hosts.iter().any(|host| host.len() > 1)
    }

    /// The index of this host's leader, where `root` leads its own host.
    pub(super) fn leader(&self, root: usize) -> usize {
        self.host.ranks.binary_search(&root).unwrap_or(0)
    }

    /// The leaders and the index of `root` among them, if this rank is one.
    pub(super) fn leaders(&self, root: usize) -> Option<(Team, usize)> {
        let home = self.hosts.iter().position(|host| host.binary_search(&root).is_ok())?;
        let mut ranks: Vec<_> = self.hosts.iter().map(|host| host[0]).collect();
        ranks[home] = root;
        Some((Team::including(self.host.ranks[self.host.me], ranks)?, home))
    }
}

/// 1, 2, 4 and so on, while they are less than `limit`.
pub(super) fn powers_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|exponent| 1 << exponent)
}
