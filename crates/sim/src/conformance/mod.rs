//! The promises of [`Transport`], as tests that every transport runs through
//! [`conformance!`](crate::conformance!).
//!
//! One thread drives all the nodes of a test in turn, so a node that is not driven stands for a
//! program that is busy.

mod cluster;
pub mod direct;
pub mod ending;
pub mod frames;
mod recorder;
pub mod streams;
pub mod waking;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use pinwire_engine::transport::Transport;
use rustix::event::{self, PollFd, PollFlags, Timespec};

/// Long enough for an emulated guest on a busy machine.
pub const TIME_LIMIT: Duration = Duration::from_secs(240);

/// A way to make connected transports.
pub trait Network {
    /// The transport under test. Dropping one stands for the end of its process.
    type Transport: Transport;

    /// Makes `nodes` transports, and attaches a link between the first and each of the others.
    /// Everyone knows the transport at index `i` as `PeerId(i)`.
    fn star(&self, nodes: usize) -> Vec<Self::Transport>;

    /// Waits up to `limit` for the transport's descriptor, and says whether it is readable. For a
    /// real transport this is [`is_readable`].
    fn sleep(&self, transport: &Self::Transport, limit: Duration) -> bool;

    /// Whether large spans of the global pool can be exposed and read.
    fn reads(&self) -> bool {
        false
    }

    /// Whether large spans of the global pool can be given.
    fn gives(&self) -> bool {
        false
    }

    /// Lets time pass between two rounds of polls.
    fn advance(&self, _transport: &Self::Transport) {}
}

/// Whether `descriptor` becomes readable within `limit`.
pub fn is_readable(descriptor: BorrowedFd<'_>, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).expect("the limit is short");
    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
    rustix::io::retry_on_intr(|| event::poll(&mut watched, Some(&limit))).expect("poll works") > 0
}

/// Defines the conformance tests for a [`Network`](crate::conformance::Network). Attributes before
/// the expression go on every test.
///
/// ```text
/// pinwire_sim::conformance!(Loopback);
/// pinwire_sim::conformance!(#[ignore = "needs an RDMA device"] Verbs::open());
/// ```
#[macro_export]
macro_rules! conformance {
    (@test [$(#[$attribute:meta])*] $network:expr, $module:ident $name:ident) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            use $crate::conformance::{TIME_LIMIT, $module};
            $crate::deadline(TIME_LIMIT, || $module::$name(&$network));
        }
    };
    (@tests $attributes:tt $network:expr, $($module:ident { $($name:ident)* })*) => {
        $($($crate::conformance!(@test $attributes $network, $module $name);)*)*
    };
    (@gather [$($attributes:tt)*] #[$attribute:meta] $($rest:tt)*) => {
        $crate::conformance!(@gather [$($attributes)* #[$attribute]] $($rest)*);
    };
    (@gather $attributes:tt $network:expr) => {
        $crate::conformance!(@tests $attributes $network,
            frames {
                frames_of_every_size_arrive_intact_and_in_order
                a_lone_frame_needs_no_further_call
                a_flush_sends_a_burst
                a_full_link_refuses_and_loses_nothing
                a_full_link_does_not_hold_up_another
                a_satisfied_sink_still_gets_every_frame
                a_flood_does_not_starve_other_peers
                calls_that_name_an_unknown_peer_refuse
            }
            streams {
                streams_keep_their_place_among_frames
                a_frame_gets_through_a_64_mib_stream
                streams_cross_in_both_directions_at_once
                a_stream_that_has_landed_is_taken_though_its_receiver_closes_at_once
                unwanted_stream_bytes_are_dropped
            }
            direct {
                exposed_memory_is_read_where_that_is_offered
                reads_end_before_their_link
                gifts_arrive_in_order_where_they_are_offered
                a_gift_outlives_its_giver
            }
            waking {
                an_idle_descriptor_is_quiet
                no_arrival_is_slept_through
                no_room_is_slept_through
                no_end_of_a_link_is_slept_through
                a_poll_does_not_strand_a_sleeper
                a_transfer_finishes_on_wake_ups_alone
            }
            ending {
                a_close_finishes_while_the_peer_is_busy
                a_close_delivers_a_full_link_despite_unread_input
                both_ends_may_close_at_once
                an_abort_ends_a_full_link_while_the_peer_is_busy
                an_abort_cuts_a_close_short
                a_dropped_peer_is_reported_after_what_it_sent
                sending_to_a_dropped_peer_is_harmless
            }
        );
    };
    ($($input:tt)*) => {
        $crate::conformance!(@gather [] $($input)*);
    };
}
