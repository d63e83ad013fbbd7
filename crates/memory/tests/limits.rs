//! Sizes that the kernel would answer with a signal. A limit holds for a whole process, so these have
//! a binary to themselves.

use pinwire_memory::Region;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn a_region_past_the_limit_on_file_size_is_an_error() {
    // The limit also holds for a file that the test's output goes to.
    const LIMIT: usize = 64 << 20;
    let limit = Rlimit { current: Some(LIMIT as u64), ..getrlimit(Resource::Fsize) };
    setrlimit(Resource::Fsize, limit).unwrap();
    assert!(Region::create(LIMIT).is_ok());
    let error = Region::create(2 * LIMIT).unwrap_err().to_string();
    assert!(error.contains("ulimit -f"), "{error}");
}

#[test]
fn a_region_larger_than_the_hosts_memory_is_an_error() {
    let error = Region::create(1 << 46).unwrap_err().to_string();
    assert!(error.contains("memory and swap"), "{error}");
}
