//! A key-value server on tokio, which clients join and leave as they please.
//!
//! ```sh
//! export PINWIRE_SECRET=sesame
//! cargo run --example key_value -- serve 127.0.0.1:7070 &
//! printf 'put colour green\nget colour\n' | cargo run --example key_value -- ask 127.0.0.1:7070
//! ```
//!
//! Each client has its own group and its own task, so one that dies or stalls affects no other.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, io};

use pinwire::{ErrorKind, Group};
use serde::{Deserialize, Serialize};

const SERVER: usize = 0;
const CLIENT: usize = 1;

/// Each is answered with the value that the key had before.
#[derive(Serialize, Deserialize)]
enum Query {
    Get { key: String },
    Put { key: String, value: String },
    Remove { key: String },
}

#[derive(Default)]
struct Store(Mutex<HashMap<String, String>>);

impl Store {
    fn answer(&self, query: Query) -> Option<String> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match query {
            Query::Get { key } => entries.get(&key).cloned(),
            Query::Put { key, value } => entries.insert(key, value),
            Query::Remove { key } => entries.remove(&key),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    run(&env::args().skip(1).collect::<Vec<_>>()).await
}

pub(crate) async fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    match arguments {
        [role, address] if role == "serve" => Ok(serve(address).await?),
        [role, address] if role == "ask" => ask(address).await,
        _ => Err("usage: key_value serve|ask HOST:PORT".into()),
    }
}

async fn serve(address: &str) -> pinwire::Result<()> {
    let listener = pinwire::init()?.listen(address)?;
    println!("listening at {}", listener.local_addr());
    let store = Arc::new(Store::default());
    loop {
        let (client, store) = (listener.accept_async().await?, store.clone());
        tokio::spawn(async move {
            match attend(&client, &store).await {
                Err(error) if error.kind() != ErrorKind::PeerLeft => {
                    println!("dropped a client: {error}");
                }
                _ => {}
            }
        });
    }
}

async fn attend(client: &Group, store: &Store) -> pinwire::Result<()> {
    loop {
        let (query, _) = client.from(CLIENT).start_recv_value().await?;
        client.to(CLIENT).start_send_value(&store.answer(query)).await?;
    }
}

/// Sends each line of standard input as a query, and prints the answers.
async fn ask(address: &str) -> Result<(), Box<dyn Error>> {
    let server = pinwire::init()?.connect_async(address.to_owned()).await?;
    println!("connected by {}", server.transport_to(SERVER)?);
    for line in io::stdin().lines() {
        let query = match line?.split_whitespace().collect::<Vec<_>>()[..] {
            ["get", key] => Query::Get { key: key.into() },
            ["put", key, value] => Query::Put { key: key.into(), value: value.into() },
            ["remove", key] => Query::Remove { key: key.into() },
            [] => continue,
            _ => return Err("expected `get KEY`, `put KEY VALUE` or `remove KEY`".into()),
        };
        server.to(SERVER).start_send_value(&query).await?;
        let (before, _) = server.from(SERVER).start_recv_value::<Option<String>>().await?;
        println!("it was {}", before.as_deref().unwrap_or("absent"));
    }
    Ok(server.close()?)
}
