//! Start-up below the transports: ranks are threads, and every socket stays on this host.

mod launchers;
mod meetings;
mod pmi;
mod settings;
mod strangers;
mod support;
mod switchboard;
