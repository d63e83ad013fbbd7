//! What a server is left with after its clients have gone.

use std::{env, fs};

use pinwire::{Builder, Result};

use crate::harness::{Process, Program, ROLE, eventually};

const CLIENTS: usize = 40;
const LEN: usize = 40_000;

/// Open descriptors, and mappings of shared memory.
fn holdings() -> [usize; 2] {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    [fs::read_dir("/proc/self/fd").unwrap().count(), maps.matches("memfd:").count()]
}

#[test]
fn a_server_that_keeps_gifts_does_not_keep_something_of_every_client() {
    let alone = || Builder::new().secret("sesame");
    let client = Program::new(|| {
        let give = |world: pinwire::Group| {
            let server = world.connect(env::var("SERVER").unwrap())?;
            server.to(0).give(world.alloc_from([7u8; LEN])?)
        };
        alone().local(1, give)?.remove(0)
    });
    // The server counts what its process holds, so it runs apart from the other tests.
    if env::var_os("IS_SERVER").is_none() {
        let mut server = client.command("IS_SERVER=1");
        server.env_remove(ROLE);
        Process::start(server).succeeds();
        return;
    }
    let serve = |world: pinwire::Group| -> Result<()> {
        let listener = world.listen("127.0.0.1:0")?;
        let visit = |_| {
            let mut client = client.start(&format!("SERVER={}", listener.local_addr()));
            let gift = listener.accept()?.from(1).take::<u8>()?.0;
            client.succeeds();
            Ok(gift)
        };
        let mut kept = (0..CLIENTS / 2).map(visit).collect::<Result<Vec<_>>>()?;
        let halfway = holdings();
        kept.extend((0..CLIENTS / 2).map(visit).collect::<Result<Vec<_>>>()?);
        // The pool may have grown by a region or two.
        let is_flat = || holdings().into_iter().zip(halfway).all(|(now, then)| now <= then + 2);
        assert!(eventually(is_flat), "from {halfway:?} to {:?}", holdings());
        assert!(kept.iter().all(|gift| gift[..] == [7; LEN]));
        Ok(())
    };
    alone().local(1, serve).unwrap().remove(0).unwrap();
}
