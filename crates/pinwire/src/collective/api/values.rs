//! Collectives of serde values.

use pinwire_memory::Span;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::value::VALUE;
use crate::{Error, ErrorKind, Group, Result};

/// # Collectives of serde values
///
/// A value that cannot be serialised fails the call on every rank. One that does not decode as `T`
/// fails it only on the ranks that receive it.
impl Group {
    /// Returns the root's value on every rank. Other ranks' is ignored, and is usually `None`.
    ///
    /// ```
    /// # pinwire::local(3, |world| {
    /// let settings = (world.rank() == 0).then(|| vec![String::from("fast")]);
    /// assert_eq!(world.broadcast_value(0, settings)?, ["fast"]);
    /// # pinwire::Result::<()>::Ok(()) }).unwrap().into_iter().for_each(|rank| rank.unwrap());
    /// ```
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: Option<T>,
    ) -> Result<T> {
        let own = value.filter(|_| self.rank() == root);
        let mut bytes = Vec::new();
        let encoded = match &own {
            Some(value) => self.encode(value).map(|encoded| bytes = encoded),
            None if self.rank() == root => {
                let text = format_args!("rank {root} is the root, so its value cannot be None");
                Err(Error::new(ErrorKind::BadArgument, text))
            }
            None => Ok(()),
        };
        let arrived = self.broadcast_bytes(root, VALUE, encoded.map(|()| &mut bytes[..]))?;
        own.map_or_else(|| self.decode(root, &arrived.unwrap_or_default()), Ok)
    }

    /// Returns every rank's value at the root, and no values elsewhere.
    pub fn gather_value<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: &T,
    ) -> Result<Vec<T>> {
        let parts = self.with_encoded(value, |own| self.gather_bytes(root, VALUE, own))?;
        parts.iter().enumerate().map(|(rank, part)| self.decode(rank, part)).collect()
    }

    /// Returns every rank's value.
    pub fn all_gather_value<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let (parts, whole) = self.with_encoded(value, |own| self.all_gather_bytes(VALUE, own))?;
        parts.ranges().enumerate().map(|(rank, part)| self.decode(rank, &whole[part])).collect()
    }

    /// Gives each rank one of the root's `values`. Other ranks' are ignored.
    pub fn scatter_value<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        values: &[T],
    ) -> Result<T> {
        let values = if self.rank() == root { values } else { &[] };
        let parts = values.iter().map(|value| self.encode(value).map(Span::from)).collect();
        self.decode(root, &self.scatter_bytes(root, VALUE, parts)?)
    }

    fn with_encoded<R>(&self, value: &impl Serialize, send: impl FnOnce(Result<&[u8]>) -> R) -> R {
        match self.encode(value) {
            Ok(bytes) => send(Ok(&bytes)),
            Err(error) => send(Err(error)),
        }
    }
}
