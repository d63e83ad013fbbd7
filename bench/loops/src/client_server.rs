//! Two processes that no launcher started, so that neither knows where the other runs.

use std::env;
use std::hash::{BuildHasher, RandomState};
use std::process::Command;

use anyhow::{Result, ensure};
use pinwire::{Builder, Group};

/// Holds the server's address, in the client only.
const SERVER: &str = "COMPARE_SERVER";

/// Listens, starts this program again as the client, and runs `work` on both.
pub(crate) fn run(work: impl Fn(&Group) -> Result<()>) -> Result<()> {
    if let Ok(address) = env::var(SERVER) {
        let server = pinwire::init()?.connect(address)?;
        work(&server)?;
        return Ok(server.close()?);
    }
    let secret = format!("{:016x}", RandomState::new().hash_one(()));
    let listener = Builder::new().secret(secret.clone()).init()?.listen("127.0.0.1:0")?;
    let mut process = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(SERVER, listener.local_addr().to_string())
        .env("PINWIRE_SECRET", secret)
        .env_remove("PINWIRE_SECRET_FILE")
        .spawn()?;
    let client = listener.accept()?;
    work(&client)?;
    client.close()?;
    ensure!(process.wait()?.success(), "the client failed");
    Ok(())
}
