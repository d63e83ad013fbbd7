//! Gets and puts.

use pinwire_engine::remote::Verb;
use pinwire_memory::{Payload, bytes_of, bytes_of_mut, lend, lend_mut};

use super::Window;
use super::route::{Part, Route};
use crate::request::{FinishSend, give_back, give_nothing};
use crate::{Buffer, BufferMut, Plain, Request, Result};

impl<T: Plain> Window<T> {
    /// Fills `into` from `rank`'s part, starting at `index`.
    #[inline]
    pub fn get(&self, rank: usize, index: usize, into: &mut [T]) -> Result<()> {
        let (part, offset) = self.locate(rank, index, into.len())?;
        if let Route::Cpu(words) = &part.copies {
            words.read(offset, bytes_of_mut(into));
            return Ok(());
        }
        lend_mut(bytes_of_mut(into), |span| {
            self.start_copy(part, offset, Verb::Get, Payload::Owned(span), give_nothing()).wait()
        })
    }

    /// Copies `elements` to `rank`'s part, starting at `index`. It may return before they arrive.
    #[inline]
    pub fn put(&self, rank: usize, index: usize, elements: &[T]) -> Result<()> {
        let (part, offset) = self.locate(rank, index, elements.len())?;
        if let Route::Cpu(words) = &part.copies {
            words.write(offset, bytes_of(elements));
            return Ok(());
        }
        lend(bytes_of(elements), |lent| {
            self.start_copy(part, offset, Verb::Put, Payload::Lent(lent), give_nothing()).wait()
        })
    }

    /// Starts to [`get`](Self::get) a whole buffer, which comes back when the request ends. A NIC
    /// fills a large [`Buf`](crate::Buf) with no copy.
    pub fn start_get<B>(&self, rank: usize, index: usize, into: B) -> Request<B>
    where
        B: BufferMut<Element = T>,
    {
        self.start_owned(rank, index, Verb::Get, into)
    }

    /// Starts to [`put`](Self::put) a whole buffer, which comes back when the request ends. A NIC
    /// reads a large [`Buf`](crate::Buf) or [`Frozen`](crate::Frozen) with no copy.
    pub fn start_put<B>(&self, rank: usize, index: usize, elements: B) -> Request<B>
    where
        B: Buffer<Element = T>,
    {
        self.start_owned(rank, index, Verb::Put, elements)
    }

    fn start_owned<B: Buffer>(
        &self,
        rank: usize,
        index: usize,
        verb: Verb,
        buffer: B,
    ) -> Request<B> {
        let data = buffer.into_payload();
        match self.locate(rank, index, data.len() / size_of::<T>()) {
            Ok((part, offset)) => self.start_copy(part, offset, verb, data, give_back()),
            Err(error) => Request::failed(error.holding(B::from_payload(data))),
        }
    }

    fn start_copy<R>(
        &self,
        part: &Part,
        offset: usize,
        verb: Verb,
        mut data: Payload,
        finish: FinishSend<R>,
    ) -> Request<R> {
        match (&part.copies, verb, &mut data) {
            (_, _, data) if data.is_empty() => {}
            (Route::Cpu(words), Verb::Get, Payload::Owned(into)) => words.read(offset, into),
            (Route::Cpu(words), _, bytes) => words.write(offset, bytes),
            (Route::Engine(path), ..) => {
                return Request::copy(
                    &self.group,
                    self.site(part, *path, offset),
                    verb,
                    data,
                    finish,
                );
            }
        }
        Request::copied(data, finish)
    }
}
