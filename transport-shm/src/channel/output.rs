//! Writes records.

use std::mem;

use pinwire_engine::transport::{Header, Refused};
use pinwire_memory::Span;

use super::{Channel, Commons};
use crate::gifts::Deed;
use crate::layout::kind;
use crate::ring::MAX_PACKED;
use crate::socket::Contents;

impl Channel {
    /// Short frames share lines when no answer comes between them.
    #[inline(always)]
    pub(crate) fn send(&mut self, header: &Header, payload: &[u8]) -> bool {
        match mem::replace(&mut self.is_in_burst, true) && payload.len() <= MAX_PACKED {
            true => self.pack(header, payload),
            false => self.push(kind::FRAME, header, payload),
        }
    }

    #[inline(never)]
    fn pack(&mut self, header: &Header, payload: &[u8]) -> bool {
        let is_sent = self.output.pack(kind::FRAME, header, payload);
        self.follow_push(is_sent)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, kind: u8, header: &Header, payload: &[u8]) -> bool {
        let is_sent = self.output.push(kind, header, payload);
        self.follow_push(is_sent)
    }

    #[inline(always)]
    fn follow_push(&mut self, is_sent: bool) -> bool {
        if !is_sent {
            self.await_room();
        } else if let Some(knocker) = self.sent.changed() {
            self.knock(knocker);
        }
        is_sent
    }

    pub(crate) fn give(
        &mut self,
        header: &Header,
        gift: Span,
        commons: &mut Commons,
    ) -> Result<(), Refused> {
        let len = gift.len();
        if let Some((token, offset)) = gift.lease_from(&self.inbox.tenancy) {
            let deed = Deed { token, region: 0, offset, len };
            if !self.push(kind::HOMECOMING, header, bytemuck::bytes_of(&deed)) {
                return Err(Refused::NoRoom(gift));
            }
            gift.surrender();
            return Ok(());
        }
        let place = gift.place().filter(|place| {
            commons.lending.has_room_for(&gift)
                && commons.shown.show(
                    &place.region,
                    Contents::Buffers,
                    self.inbox.peer,
                    self.speaker(),
                )
        });
        let Some((region, offset)) = place.map(|place| (place.region.id().0, place.offset)) else {
            return Err(Refused::MustCopy(gift));
        };
        if !self.output.has_room(size_of::<Deed>()) {
            self.await_room();
            return Err(Refused::NoRoom(gift));
        }
        let token = self.inbox.loans.lend(gift, &mut commons.lending);
        let deed = Deed { token, region, offset, len };
        self.push(kind::GIFT, header, bytemuck::bytes_of(&deed));
        Ok(())
    }

    #[inline]
    pub(crate) fn awaits_room(&self) -> bool {
        self.refused_at.is_some()
    }

    #[cold]
    pub(super) fn await_room(&mut self) {
        self.refused_at.get_or_insert(self.output.consumed());
        self.has_chores = true;
    }
}
