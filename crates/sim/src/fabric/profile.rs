//! What kind of network is simulated.

use pinwire_engine::transport::Limits;

use crate::Chooser;

/// The habits of a fabric's links, drawn from those of the real transports.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// What every link reports.
    pub limits: Limits,
    /// How many packets a link holds, each way, until the receiver polls.
    pub slots: usize,
    /// The longest that anything takes, in ticks. At zero, whatever is under way may come next.
    pub max_delay: usize,
    /// Whether pool memory can be exposed and read.
    pub reads: bool,
    /// Whether pool memory can be given.
    pub gives: bool,
    /// Whether the later frames of a burst wait for a poll or a flush.
    pub coalesces: bool,
    /// Whether a frame sent in the middle of a stream waits for more of that stream.
    pub frames_fall_behind: bool,
    /// Whether links also refuse at whim, cut streams anywhere, and deliver only part of what waits.
    pub is_erratic: bool,
}

impl Profile {
    /// A fabric whose only choice is the order of deliveries.
    pub const STEADY: Self = Self {
        limits: Limits { frame: Limits::MIN_FRAME, eager: 1024, expose: 2048 },
        slots: 64,
        max_delay: 0,
        reads: false,
        gives: false,
        coalesces: false,
        frames_fall_behind: false,
        is_erratic: false,
    };

    /// Any fabric, with limits so small that short messages cross them.
    pub fn choose(chooser: &Chooser) -> Self {
        let frame = Limits::MIN_FRAME + chooser.pick(&[0, 1, 256]);
        let eager = frame + chooser.pick(&[0, 1, 700, 3000]);
        Self {
            limits: Limits { frame, eager, expose: chooser.pick(&[1, frame, eager, 2 * eager]) },
            slots: chooser.pick(&[1, 2, 5, 64]),
            max_delay: chooser.pick(&[0, 3, 100]),
            reads: chooser.one_in(2),
            gives: chooser.one_in(2),
            coalesces: chooser.one_in(2),
            frames_fall_behind: chooser.one_in(2),
            is_erratic: !chooser.one_in(3),
        }
    }
}
