//! The names of element types, which travel once so that an error can name both sides.

use pinwire_memory::{Fingerprint, TypeInfo};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::envelope::Arrived;
use crate::fault::SentType;
use crate::tables::PerPeer;
use crate::transport::{Frames, PeerId, Urgency};
use crate::wire;

/// Past this many, a peer's types go unnamed in error messages.
const MAX_NAMES: usize = 4096;

/// The types that one peer has been told of.
#[derive(Debug, Default)]
pub(super) struct TypesTold {
    all: FxHashSet<Fingerprint>,
    /// Spares most sends a look into `all`.
    last: Option<Fingerprint>,
}

impl TypesTold {
    /// Sends a type's name unless the peer has it. Says whether it has now.
    #[inline]
    pub(super) fn introduce(&mut self, to: PeerId, ty: &TypeInfo, link: &mut impl Frames) -> bool {
        self.last == Some(ty.fingerprint) || self.switch(to, ty, link)
    }

    #[inline(never)]
    fn switch(&mut self, to: PeerId, ty: &TypeInfo, transport: &mut impl Frames) -> bool {
        if !self.all.contains(&ty.fingerprint) {
            let (header, name) = wire::type_name(ty.fingerprint, ty.size, (ty.name)());
            if !transport.send(to, &header, name, Urgency::Now) {
                return false;
            }
            self.all.insert(ty.fingerprint);
        }
        self.last = Some(ty.fingerprint);
        true
    }
}

/// The types that peers have told of. They outlast a link, as its messages do.
#[derive(Debug, Default)]
pub(super) struct TypesHeard(PerPeer<FxHashMap<Fingerprint, SentType>>);

impl TypesHeard {
    pub(super) fn add(&mut self, peer: PeerId, fingerprint: Fingerprint, size: usize, name: &[u8]) {
        let names = self.0.entry(peer);
        if names.len() < MAX_NAMES {
            let name = String::from_utf8_lossy(name).replace(char::is_control, " ").into();
            names.insert(fingerprint, SentType { name, size });
        }
    }

    pub(super) fn of(&self, arrived: &Arrived) -> SentType {
        let names = self.0.get(arrived.source);
        let known = names.and_then(|names| names.get(&arrived.envelope.fingerprint));
        known.cloned().unwrap_or_else(|| SentType { name: "an unnamed type".into(), size: 1 })
    }

    pub(super) fn forget(&mut self, peer: PeerId) {
        self.0.remove(peer);
    }
}
