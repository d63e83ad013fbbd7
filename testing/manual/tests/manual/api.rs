//! Keeps `public-api.txt` equal to the library's public items, so that a break shows in review.

use std::collections::BTreeSet;
use std::{env, fs};

use crate::{checkout, listing, read};

const LISTING: &str = "crates/pinwire/public-api.txt";

#[test]
fn the_listing_is_the_public_api() {
    let lines = listing::lines();
    if env::var_os("UPDATE_API").is_some() {
        let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        fs::write(checkout().join(LISTING), text).unwrap();
    }
    let listed: BTreeSet<_> = read(LISTING).lines().map(String::from).collect();
    let gone: Vec<_> = listed.difference(&lines).collect();
    let new: Vec<_> = lines.difference(&listed).collect();
    assert!(
        gone.is_empty() && new.is_empty(),
        "gone or changed, though programs may rely on them: {gone:#?}\nnew: {new:#?}\n\
         If that is meant, run UPDATE_API=1 cargo test -p pinwire-manual"
    );
}
