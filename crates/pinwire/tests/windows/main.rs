//! Windows, arenas, and the examples that are built on them.

#![forbid(unsafe_code)]

mod arenas;
#[expect(dead_code, reason = "it serves other tests too")]
#[path = "../startup/harness.rs"]
mod harness;
#[expect(dead_code, reason = "its main")]
#[path = "../../examples/hash_table.rs"]
mod hash_table;
mod lookalikes;
#[expect(dead_code, reason = "its main")]
#[path = "../../examples/mutex.rs"]
mod mutex;
#[expect(dead_code, reason = "its main")]
#[path = "../../examples/pack.rs"]
mod pack;
mod processes;
mod promises;

use pinwire::{Builder, Group, Result, Transport};

/// Runs ranks as threads, under a deadline.
fn run<R: Send + 'static>(
    transport: Transport,
    ranks: usize,
    body: impl Fn(Group) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    let builder = Builder::new().transport(transport);
    harness::with_deadline(move || builder.local(ranks, |world| body(world).unwrap()).unwrap())
}

macro_rules! on_every_transport {
    ($($module:ident::$name:ident)*) => {
        on_every_transport!(@on shm Shm [] $($module::$name)*);
        on_every_transport!(@on tcp Tcp [] $($module::$name)*);
        #[cfg(feature = "verbs")]
        on_every_transport!(@on verbs Verbs [#[ignore = "needs an RDMA device"]] $($module::$name)*);
    };
    (@on $group:ident $transport:ident $attributes:tt $($module:ident::$name:ident)*) => {
        mod $group {
            $(on_every_transport!(@one $transport $attributes $module::$name);)*
        }
    };
    (@one $transport:ident [$(#[$attribute:meta])*] $module:ident::$name:ident) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            crate::$module::$name(pinwire::Transport::$transport);
        }
    };
}

on_every_transport! {
    lookalikes::a_gathering_of_look_alike_values_does_not_make_a_window
    lookalikes::no_call_matches_another_that_moves_the_same_bytes
    promises::every_size_and_offset_is_copied_exactly
    promises::ranks_that_share_a_word_keep_each_others_bytes
    promises::a_flush_covers_dropped_requests
    promises::requests_are_futures
    promises::one_rank_wins_each_swap
    promises::an_access_out_of_bounds_is_an_error_that_messaging_survives
    promises::ranks_that_disagree_or_lack_memory_all_get_an_error
    promises::a_window_is_served_while_its_owner_makes_no_call
    promises::a_dropped_window_stays_open_to_the_others
    promises::a_rank_that_has_left_is_an_error
    promises::a_rank_can_leave_while_another_keeps_getting
    promises::a_shrink_ends_a_close_that_waits_for_the_rank_that_shrinks
    promises::a_shrink_stops_a_rank_that_spins_on_a_word
    promises::ranks_enter_the_mutex_in_the_order_in_which_they_asked
    promises::the_hash_table_finds_what_any_rank_inserted
    promises::packed_particles_arrive_in_order
    processes::eight_ranks_count_exactly_by_atomics
    processes::eight_ranks_count_exactly_under_the_mutex
    processes::a_killed_ranks_window_is_an_error
    processes::a_closed_window_gives_its_memory_back
}
