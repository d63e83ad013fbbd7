//! What the members of a revoked group say to each other.

/// One frame of the survivors' agreement. A word that carries a plan gives its
/// count of completed collectives, and follows one `Missing` for each rank that it leaves out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word {
    /// The group is revoked, and the sender wants to hear how it ends for the receiver.
    Call,
    /// The next plan leaves this rank out.
    Missing(u64),
    /// The plan that the sender last accepted, and then the leader that proposed it.
    Recall(u64, u64),
    /// The sender has entered, with this many collectives complete, and follows the receiver.
    Report(u64),
    /// The leader's plan.
    Propose(u64),
    /// The sender will recall that plan to any later leader.
    Accept,
    /// The plan that holds for everyone.
    Decided(u64),
    /// The sender will be in no new group.
    Resign,
    /// The sender has the plan that was decided.
    Learned,
    /// Every member that goes on has that plan, so nobody need be answered any more.
    Forget,
    /// Answers a call: the sender has closed the group, and may be running in another.
    Closed,
}

impl Word {
    pub(crate) fn encode(self) -> (u8, u64, u64) {
        match self {
            Self::Call => (0, 0, 0),
            Self::Missing(rank) => (1, rank, 0),
            Self::Recall(completed, leader) => (2, completed, leader),
            Self::Report(completed) => (3, completed, 0),
            Self::Propose(completed) => (4, completed, 0),
            Self::Accept => (5, 0, 0),
            Self::Decided(completed) => (6, completed, 0),
            Self::Resign => (7, 0, 0),
            Self::Learned => (8, 0, 0),
            Self::Forget => (9, 0, 0),
            Self::Closed => (10, 0, 0),
        }
    }

    pub(crate) fn decode(verb: u8, first: u64, second: u64) -> Option<Self> {
        Some(match verb {
            0 => Self::Call,
            1 => Self::Missing(first),
            2 => Self::Recall(first, second),
            3 => Self::Report(first),
            4 => Self::Propose(first),
            5 => Self::Accept,
            6 => Self::Decided(first),
            7 => Self::Resign,
            8 => Self::Learned,
            9 => Self::Forget,
            10 => Self::Closed,
            _ => return None,
        })
    }
}
