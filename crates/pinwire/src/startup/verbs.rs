//! When a rank opens an RDMA device, and what it does if that fails.

use std::net::TcpStream;

use pinwire_bootstrap::settings::TransportChoice;
use pinwire_bootstrap::{LinkError, Roster, Settings, active_rdma_ports};
use pinwire_transport_verbs::{self as verbs, Options};
pub(super) use pinwire_transport_verbs::{Handshaker, Link, Verbs};

use crate::{Error, ErrorKind};

/// Opens a device if some link may need one. A job on one host pins no memory unless it asks to.
pub(super) fn open(settings: &Settings, roster: &Roster) -> Result<Option<Verbs>, Error> {
    let device = settings.device.as_deref().map(str::parse).transpose();
    let device = device
        .map_err(|error| Error::new(ErrorKind::Setting, format!("PINWIRE_DEVICE: {error}")))?;
    let is_wanted = |peer| match roster.transport_to(peer) {
        TransportChoice::Auto => roster.spans_hosts(),
        choice => choice == TransportChoice::Verbs,
    };
    if !(0..roster.size()).any(is_wanted) {
        return Ok(None);
    }
    let is_required = device.is_some()
        || (0..roster.size()).any(|rank| roster.asked_by(rank) == TransportChoice::Verbs);
    match Verbs::open(&Options { device, gid_index: settings.gid_index }) {
        Ok(verbs) => {
            tracing::debug!(device = %verbs.describe(), "opened an RDMA device");
            Ok(Some(verbs))
        }
        Err(error) if is_required => Err(super::cannot("use the transport verbs")(error)),
        Err(error) if active_rdma_ports().is_empty() => {
            tracing::debug!(%error, "no RDMA device");
            Ok(None)
        }
        Err(error) => {
            super::warn(format!("rank {} uses TCP instead of verbs: {error}", roster.rank()));
            Ok(None)
        }
    }
}

/// The inner error is one after which both sides can still use the socket for TCP.
pub(super) fn handshake(
    handshaker: &Handshaker,
    socket: &mut TcpStream,
    is_dialler: bool,
) -> Result<Result<Link, LinkError>, LinkError> {
    match handshaker.handshake(socket, is_dialler) {
        Err(error) if error.kind() != verbs::ErrorKind::Path => Err(error.into()),
        outcome => Ok(outcome.map_err(Into::into)),
    }
}
