//! Collectives whose lengths only the sender knows.

use pinwire_memory::{
    Payload, Span, TypeInfo, bytes_of, bytes_of_mut, elements_of, lend, lend_mut,
};

use crate::collective::call::Call;
use crate::collective::failure::Failure;
use crate::collective::live::Live;
use crate::collective::parts::Parts;
use crate::collective::signature::{Kind, Signature};
use crate::{Error, ErrorKind, Group, Plain, Result};

/// # Collectives of varying lengths
///
/// These exchange the lengths themselves. A part may be empty, and has at most as many bytes as the
/// receive limit.
impl Group {
    /// Replaces every other rank's `data` with the root's, whatever their lengths.
    pub fn broadcast_varying<T: Plain>(&self, root: usize, data: &mut Vec<T>) -> Result<()> {
        let own = if self.rank() == root { bytes_of_mut(data) } else { &mut [] };
        if let Some(arrived) = self.broadcast_bytes(root, T::INFO, Ok(own))? {
            *data = arrived.into_vec();
        }
        Ok(())
    }

    /// Returns every rank's part at the root, and no parts elsewhere.
    pub fn gather_varying<T: Plain>(&self, root: usize, part: &[T]) -> Result<Vec<Vec<T>>> {
        let parts = self.gather_bytes(root, T::INFO, Ok(bytes_of(part)))?;
        Ok(parts.into_iter().map(Span::into_vec).collect())
    }

    /// Returns every rank's part.
    pub fn all_gather_varying<T: Plain>(&self, part: &[T]) -> Result<Vec<Vec<T>>> {
        let (parts, whole) = self.all_gather_bytes(T::INFO, Ok(bytes_of(part)))?;
        Ok(parts.ranges().map(|part| elements_of(&whole[part]).to_vec()).collect())
    }

    /// Gives each rank one of the root's `parts`. Other ranks' are ignored.
    pub fn scatter_varying<T: Plain>(&self, root: usize, parts: Vec<Vec<T>>) -> Result<Vec<T>> {
        let parts = parts.into_iter().map(Span::from).collect();
        self.scatter_bytes(root, T::INFO, Ok(parts)).map(Span::into_vec)
    }

    /// Sends one of `parts` to each rank, and returns one from each.
    pub fn all_to_all_varying<T: Plain>(&self, parts: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        let signature = Signature::varying(Kind::AllToAll, T::INFO);
        let parts =
            self.admit_parts(&signature, Ok(parts.into_iter().map(Span::from).collect()))?;
        let parts = self.call(&signature, async |call| call.all_to_all_varying(parts).await)?;
        Ok(parts.into_iter().map(Span::into_vec).collect())
    }

    /// Returns the root's bytes at the other ranks. `own` is empty there.
    pub(super) fn broadcast_bytes(
        &self,
        root: usize,
        element: &'static TypeInfo,
        own: Result<&mut [u8]>,
    ) -> Result<Option<Span>> {
        let signature = Signature::varying(Kind::Broadcast, element).at(root);
        let own = self.admit(&signature, own)?;
        lend_mut(own, |mut own| {
            self.call(&signature, async |call| {
                let len = call.exchange_root_length(own.len()).await;
                let mut arrived = (self.rank() != root).then(|| self.allocate(call, [len]));
                call.spread_everywhere(root, arrived.as_mut().unwrap_or(&mut own)).await;
                arrived
            })
        })
    }

    pub(super) fn gather_bytes(
        &self,
        root: usize,
        element: &'static TypeInfo,
        own: Result<&[u8]>,
    ) -> Result<Vec<Span>> {
        let signature = Signature::varying(Kind::Gather, element).at(root);
        let own = self.admit(&signature, own)?;
        lend(own, |lent| {
            self.call(&signature, async |call| {
                let mut parts = call.gather_varying(root, Payload::Lent(lent)).await;
                if self.rank() == root {
                    parts.insert(root, call.scratch_copy(own));
                }
                parts
            })
        })
    }

    pub(super) fn all_gather_bytes(
        &self,
        element: &'static TypeInfo,
        own: Result<&[u8]>,
    ) -> Result<(Parts, Span)> {
        let signature = Signature::varying(Kind::AllGather, element);
        let own = self.admit(&signature, own)?;
        self.call(&signature, async |call| {
            let parts = call.exchange_lengths(own.len()).await;
            let mut whole = self.allocate(call, parts.ranges().map(|part| part.len()));
            if !call.has_failed() {
                call.all_gather_parts(&parts, own, &mut whole).await;
            }
            (parts, whole)
        })
    }

    pub(super) fn scatter_bytes(
        &self,
        root: usize,
        element: &'static TypeInfo,
        parts: Result<Vec<Span>>,
    ) -> Result<Span> {
        let signature = Signature::varying(Kind::Scatter, element).at(root);
        let parts =
            if self.rank() == root { self.admit_parts(&signature, parts)? } else { Vec::new() };
        self.call(&signature, async |call| call.scatter_varying(root, parts).await)
    }

    /// Passes a part that may be sent, or else makes the call fail on every rank.
    fn admit<P: AsRef<[u8]>>(&self, signature: &Signature, part: Result<P>) -> Result<P> {
        let check = |part: P| self.check_limit(part.as_ref().len()).map(|()| part);
        part.and_then(check).map_err(|error| self.refuse(signature, error))
    }

    fn admit_parts(&self, signature: &Signature, parts: Result<Vec<Span>>) -> Result<Vec<Span>> {
        let check = |parts: Vec<Span>| {
            self.check_part_count(parts.len())?;
            parts.iter().try_for_each(|part| self.check_limit(part.len())).map(|()| parts)
        };
        parts.and_then(check).map_err(|error| self.refuse(signature, error))
    }

    /// Room for parts whose lengths peers have stated. It is empty if the call fails for that.
    fn allocate(
        &self,
        call: &mut Call<'_, Live<'_>>,
        lengths: impl IntoIterator<Item = usize>,
    ) -> Span {
        let add = |total: usize, len| self.check_limit(len).map(|()| total.saturating_add(len));
        let span = lengths.into_iter().try_fold(0, add).and_then(|len| {
            Span::on_heap(len, call.signature.element.align).map_err(|_| {
                let text = format_args!("rank {} cannot allocate {len} bytes", self.rank());
                Error::new(ErrorKind::OutOfMemory, text)
            })
        });
        span.unwrap_or_else(|error| {
            call.fail(Failure::Local(error));
            Span::default()
        })
    }
}
