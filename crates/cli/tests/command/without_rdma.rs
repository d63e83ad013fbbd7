//! A build without the feature `verbs`, which is what `cargo install` gives by default.

use crate::harness::*;

const PINGPONG: &str = "bench pingpong --sizes 8 --time 1ms";
const REMEDY: &str = "enable pinwire's feature `verbs`";

#[test]
fn shm_and_tcp_work_and_asking_for_rdma_names_the_feature() {
    let over = |transport| finish(pinwire(PINGPONG).args(["--transport", transport]));
    over("shm").exited(0);
    over("tcp").exited(0);
    over("verbs").exited(125).said(REMEDY);
}

#[test]
#[ignore = "boots guests"]
fn guests_with_an_active_port_are_told_once_that_it_is_not_used() {
    let script = format!(
        r#"set -e; unset PINWIRE_TRANSPORT; "$0" run -n 2 -- "$0" {PINGPONG}; "$0" doctor"#
    );
    let job = finish(shell("soft-roce", &script).arg(PINWIRE)).exited(0);
    assert_eq!(job.errors().matches(REMEDY).count(), 1, "{}", job.errors());
    let warning = "this build cannot use the active RDMA ports: rxe0";
    assert!(job.sorted_lines().iter().any(|line| line.contains(warning)));
}
