//! Messages whose bytes travel apart from their envelope.
//!
//! ```text
//! sender                          receiver
//!   announce ───────────────────▶   Eager terms: the stream follows unasked.
//!            ◀────────────── pull   Otherwise it asks, on a match or when there is room,
//!   stream   ───────────────────▶
//!            ◀────────────── done   or it reads exposed bytes itself, and says so.
//! ```
//!
//! A synchronous send ends only on *done*, which comes once a receive has all its bytes. A sender can
//! *withdraw* a message whose bytes are out of the receiver's reach. Otherwise it can only *recall* it,
//! and the receiver answers *withdrawn* or *kept*.

mod receiver;
mod sender;

pub(super) use self::receiver::Transfers;
pub(super) use self::sender::Announcements;
