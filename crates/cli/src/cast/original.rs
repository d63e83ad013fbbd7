//! The file that rank 0 reads. A failure is kept, and shows in place of the checksum.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::transfer::{Checksum, Outcome, Outline};

pub(super) struct Original {
    path: PathBuf,
    opened: io::Result<(File, Metadata)>,
    hasher: blake3::Hasher,
    failure: Option<io::Error>,
}

impl Original {
    pub(super) fn open(path: &Path) -> Self {
        let open = || {
            // Looked at first, since opening a pipe would wait for a writer.
            if !fs::metadata(path)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            File::open(path).and_then(|file| file.metadata().map(|metadata| (file, metadata)))
        };
        Self { path: path.into(), opened: open(), hasher: blake3::Hasher::new(), failure: None }
    }

    pub(super) fn outline(&self) -> Outcome<Outline> {
        self.opened().map(|(_, metadata)| (metadata.len(), metadata.mode() & 0o777))
    }

    /// Chunks come in order, though one may be read again after a rank is lost.
    pub(super) fn read(&mut self, offset: u64, chunk: &mut [u8]) {
        let (Ok((file, _)), None) = (&self.opened, &self.failure) else { return };
        self.failure = file.read_exact_at(chunk, offset).err();
        if offset == self.hasher.count() {
            self.hasher.update(chunk);
        }
    }

    pub(super) fn checksum(&mut self) -> Outcome<Checksum> {
        let (file, before) = self.opened()?;
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        // Files such as those in /proc claim to be empty.
        let has_more = file.read_at(&mut [0], before.len()).is_ok_and(|len| len > 0);
        if has_more || file.metadata().is_ok_and(|now| version(&now) != version(before)) {
            return Err(self.cannot_read("it changed while it was being copied"));
        }
        match &self.failure {
            Some(cause) => Err(self.cannot_read(cause)),
            None => Ok(self.hasher.finalize().into()),
        }
    }

    fn opened(&self) -> Outcome<&(File, Metadata)> {
        self.opened.as_ref().map_err(|cause| self.cannot_read(cause))
    }

    fn cannot_read(&self, cause: impl std::fmt::Display) -> String {
        format!("rank 0 cannot read {}: {cause}; no copy was made", self.path.display())
    }
}
