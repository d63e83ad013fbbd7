//! Ranks under what the system can do to a process: forks, limits, sandboxes and valgrind.

mod clients;
mod costly;
mod forks;
#[expect(dead_code, reason = "it serves other tests too")]
#[path = "../startup/harness.rs"]
mod harness;
mod limits;
mod sandboxes;

use harness::{Process, Program};
use pinwire::Transport;

/// Runs two ranks that must succeed, and returns their output.
fn pair(program: &Program, transport: Transport) -> Vec<String> {
    let mut ranks = program.job(2, &format!("PINWIRE_TRANSPORT={transport}"));
    ranks.iter_mut().map(Process::succeeds).collect()
}

/// Makes a test for each transport out of `fn name(transport: Transport)`.
macro_rules! on_every_transport {
    (fn $name:ident $arguments:tt $body:block) => {
        fn $name $arguments $body

        mod $name {
            #[test]
            fn shm() {
                super::$name(pinwire::Transport::Shm);
            }

            #[test]
            fn tcp() {
                super::$name(pinwire::Transport::Tcp);
            }

            #[cfg(feature = "verbs")]
            #[test]
            #[ignore = "needs an RDMA device"]
            fn verbs() {
                super::$name(pinwire::Transport::Verbs);
            }
        }
    };
}
use on_every_transport;
