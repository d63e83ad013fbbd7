use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use pinwire_bootstrap::{Job, Meeting};

use crate::support::{assert_fails, detect, join, settings, start};

const LONGEST_VALUE: usize = 16;

/// A launcher of one rank, which returns when that rank finalizes.
fn serve(socket: &UnixStream) {
    let mut store = HashMap::new();
    for line in BufReader::new(socket).lines().map(Result::unwrap) {
        let fields: HashMap<_, _> =
            line.split(' ').filter_map(|field| field.split_once('=')).collect();
        let reply = match fields["cmd"] {
            "init" => "rc=0 cmd=response_to_init".into(),
            "get_maxes" => format!("cmd=maxes vallen_max={LONGEST_VALUE}"),
            "get_my_kvsname" => "cmd=my_kvsname kvsname=job".into(),
            "put" => {
                assert!(fields["value"].len() < LONGEST_VALUE, "{line}");
                assert!(
                    store.insert(fields["key"].to_owned(), fields["value"].to_owned()).is_none()
                );
                "cmd=put_result".into()
            }
            "barrier_in" => "cmd=barrier_out".into(),
            "get" => format!("value={} rc=0 cmd=get_result", store[fields["key"]]),
            "finalize" => return writeln!(&*socket, "cmd=finalize_ack").unwrap(),
            _ => panic!("{line}"),
        };
        writeln!(&*socket, "{reply}").unwrap();
    }
    panic!("the rank never finalized");
}

#[test]
fn long_values_travel_in_parts_and_a_second_start_is_an_error() {
    let (near, far) = UnixStream::pair().unwrap();
    let launcher = start(move || serve(&far));
    let variables = format!("PMI_RANK=0;PMI_SIZE=1;PMI_FD={}", near.as_raw_fd());
    let settings = settings(&variables).unwrap();
    let meeting = Meeting::through(&detect(&variables).unwrap(), &settings).unwrap();
    let tether = meeting.tether().unwrap();
    let roster = Job::join(meeting, &settings).unwrap().roster;
    assert_eq!(roster.host_name(0), rustix::system::uname().nodename().to_str().unwrap());
    tether.release();
    launcher();
    assert_fails(join(&variables), &["once"]);
}
