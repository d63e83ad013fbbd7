//! For fuzzing only: a peer that keeps none of a link's rules.

use std::io;
use std::sync::atomic::Ordering::Release;

use pinwire_engine::transport::Header;
use pinwire_memory::Region;

use crate::ring::{self, Producer};
use crate::{Link, socket};

/// One end of a link. The thread that polls the other end must be the one that uses it.
pub struct Forger {
    link: Link,
    ring: Producer,
    region: Region,
}

impl Forger {
    /// Takes over a link that is not attached. Dropping this hangs up.
    pub fn new(link: Link) -> io::Result<Self> {
        let ring = Producer::new(link.output.ring.clone());
        Ok(Self { link, ring, region: Region::create(4096)? })
    }

    /// Writes a record of any kind, if there is room.
    pub fn record(&mut self, kind: u8, header: &Header, payload: &[u8]) {
        self.ring.push(kind, header, payload);
    }

    /// Writes only the stamp of the next record.
    pub fn stamp(&self, kind: u8, len: u16) {
        let position = self.ring.written();
        let stamp = ring::stamp(position, kind, len.into());
        // Release: as for a true record.
        self.link.output.ring.word(ring::offset(position)).store(stamp, Release);
    }

    /// Overwrites one of the shared words that lie outside the records.
    pub fn scribble(&self, which: usize, value: u64) {
        let Link { input, output, peers_home, .. } = &self.link;
        let mut words = vec![input.ring.word(0), output.is_closed.word(0)];
        words.extend([input.offer.word(0), output.offer.word(0), peers_home.doorbell.0.word(0)]);
        words.push(input.plans.word(0));
        for signal in [&input.arrivals, &input.room, &output.arrivals, &output.room] {
            words.extend([signal.word(0), signal.word(8)]);
        }
        // Release: as strong as any true store to them.
        words[which % words.len()].store(value, Release);
    }

    /// Sends a word on the socket, if it has room, perhaps with a region of one page.
    pub fn notice(&self, word: u64, has_region: bool) {
        let file = self.region.descriptor().filter(|_| has_region);
        socket::send(&self.link.speaker.0, word, file).ok();
    }
}
