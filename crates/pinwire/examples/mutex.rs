//! A fair mutex across ranks, around a counter: `pinwire run -n 8 -- mutex`.
//!
//! It is a ticket lock, so ranks enter in the order in which they asked. Nobody spins: the holder of
//! each ticket meets the holder of the next in a slot, and wakes it with a message if it came first.

use pinwire::{Any, Group, Result, Tag, Window};

/// The rank whose window holds everything.
const HOME: usize = 0;
const VALUE: usize = 0;
const NEXT_TICKET: usize = 1;
const FIRST_SLOT: usize = 2;
/// What a rank that unlocks adds to the next ticket's slot. One that locks adds its rank plus one.
const UNLOCKED: u64 = 1 << 32;
const YOUR_TURN: Tag<u8> = Tag::new(0x10c4);

/// A `u64` that one rank at a time may use. A group can have one, since it has one tag.
pub(crate) struct Mutex {
    group: Group,
    window: Window<u64>,
}

/// The right to the value, until it is dropped.
pub(crate) struct Guard<'a> {
    mutex: &'a Mutex,
    /// Absent once unlocked.
    ticket: Option<u64>,
}

impl Mutex {
    /// Every rank calls this. The value starts at zero.
    pub(crate) fn new(group: &Group) -> Result<Self> {
        // Each rank has at most one ticket, and one more slot waits for the ticket to come.
        let len = if group.rank() == HOME { FIRST_SLOT + group.size() + 1 } else { 0 };
        Ok(Self { group: group.clone(), window: group.window(len)? })
    }

    pub(crate) fn lock(&mut self) -> Result<Guard<'_>> {
        let ticket = self.window.fetch_add(HOME, NEXT_TICKET, 1)?;
        if ticket > 0 && self.meet(ticket, self.group.rank() as u64 + 1)?.is_none() {
            self.group.from(Any).tag(YOUR_TURN).recv_into(&mut [])?;
        }
        Ok(Guard { mutex: self, ticket: Some(ticket) })
    }

    /// Every rank calls this.
    pub(crate) fn close(self) -> Result<()> {
        self.window.close()
    }

    /// Leaves `mark` in a ticket's slot. The second to come clears it, and gets the first's mark.
    fn meet(&self, ticket: u64, mark: u64) -> Result<Option<u64>> {
        let slot = FIRST_SLOT + (ticket % (self.group.size() as u64 + 1)) as usize;
        let first = self.window.fetch_add(HOME, slot, mark)?;
        if first != 0 {
            self.window.fetch_add(HOME, slot, (first + mark).wrapping_neg())?;
        }
        Ok((first != 0).then_some(first))
    }
}

impl Guard<'_> {
    pub(crate) fn get(&self) -> Result<u64> {
        let mut value = [0];
        self.mutex.window.get(HOME, VALUE, &mut value).map(|()| value[0])
    }

    pub(crate) fn set(&mut self, value: u64) -> Result<()> {
        self.mutex.window.put(HOME, VALUE, &[value])
    }

    /// How many times the mutex has been asked for.
    pub(crate) fn tickets(&self) -> Result<u64> {
        self.mutex.window.fetch_add(HOME, NEXT_TICKET, 0)
    }

    /// As a drop, but with the error.
    pub(crate) fn unlock(mut self) -> Result<()> {
        self.pass_on()
    }

    fn pass_on(&mut self) -> Result<()> {
        let Some(ticket) = self.ticket.take() else { return Ok(()) };
        self.mutex.window.flush(HOME)?;
        match self.mutex.meet(ticket + 1, UNLOCKED)? {
            Some(waiter) => self.mutex.group.to(waiter as usize - 1).tag(YOUR_TURN).send(&[]),
            None => Ok(()),
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // It fails only if a rank is gone, which the next call reports.
        _ = self.pass_on();
    }
}

/// Every rank adds one, `rounds` times, with a get and a put. Returns the total.
pub(crate) fn count(world: &Group, rounds: u64) -> Result<u64> {
    let mut counter = Mutex::new(world)?;
    for _ in 0..rounds {
        let mut guard = counter.lock()?;
        guard.set(guard.get()? + 1)?;
        guard.unlock()?;
    }
    world.barrier()?;
    let guard = counter.lock()?;
    let total = guard.get()?;
    assert!(guard.tickets()? > total, "each addition takes a ticket");
    guard.unlock()?;
    counter.close().map(|()| total)
}

fn main() -> Result<()> {
    let world = pinwire::init()?;
    println!("rank {} finds a total of {}", world.rank(), count(&world, 1000)?);
    world.close()
}
