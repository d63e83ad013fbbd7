//! The file that a receiver writes. A failure is kept for the end, so that the rank goes on passing
//! chunks to the others.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::mem;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::transfer::{Checksum, Outcome, Outline};

pub(super) struct Copy {
    path: PathBuf,
    written: u64,
    stage: Stage,
}

enum Stage {
    Unopened,
    /// Where the file system allows, the file has no name, so that a kill leaves nothing behind.
    Writing(File, Option<TempPath>),
    InPlace,
    Failed(io::Error),
}

impl Copy {
    pub(super) fn new(mut path: PathBuf, source: &Path) -> Self {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            path.extend(source.file_name());
        }
        // As with `cp`, a symbolic link stays and its target is replaced.
        let path = fs::canonicalize(&path).unwrap_or(path);
        Self { path, written: 0, stage: Stage::Unopened }
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn is_in_place(&self) -> bool {
        matches!(self.stage, Stage::InPlace)
    }

    pub(super) fn begin(&mut self, (_, mode): Outline) {
        if matches!(self.stage, Stage::Unopened) {
            self.stage = self.create(mode).unwrap_or_else(Stage::Failed);
        }
    }

    /// Chunks come in order, though one may come again after a rank is lost.
    pub(super) fn write(&mut self, offset: u64, chunk: &[u8]) {
        if offset != self.written {
            return;
        }
        self.written += chunk.len() as u64;
        if let Stage::Writing(file, _) = &self.stage
            && let Err(cause) = file.write_all_at(chunk, offset)
        {
            self.stage = Stage::Failed(cause);
        }
    }

    pub(super) fn finish(&mut self, checksum: &Checksum) -> Outcome<()> {
        self.stage = match mem::replace(&mut self.stage, Stage::Unopened) {
            Stage::Writing(file, name) => {
                self.install(file, name, checksum).map_or_else(Stage::Failed, |()| Stage::InPlace)
            }
            settled => settled,
        };
        match &self.stage {
            Stage::Failed(cause) => Err(format!("cannot write {}: {cause}", self.path.display())),
            _ => Ok(()),
        }
    }

    fn create(&self, mode: u32) -> io::Result<Stage> {
        if fs::metadata(&self.path).is_ok_and(|present| !present.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(self.directory(), flags, Mode::RUSR | Mode::WUSR)
        {
            Ok(unnamed) => (unnamed.into(), None),
            Err(_) => {
                let (file, name) = hidden().tempfile_in(self.directory())?.into_parts();
                (file, Some(name))
            }
        };
        File::set_permissions(&file, Permissions::from_mode(mode))?;
        Ok(Stage::Writing(file, name))
    }

    /// The checksum is of what the file holds, not of what was meant to be written.
    fn install(
        &self,
        mut file: File,
        name: Option<TempPath>,
        expected: &Checksum,
    ) -> io::Result<()> {
        file.sync_all()?;
        file.rewind()?;
        if blake3::Hasher::new().update_reader(&file)?.finalize() != *expected {
            return Err(io::Error::other("its checksum is not the original's"));
        }
        let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let name = match name {
            Some(name) => name,
            None => hidden().make_in(self.directory(), link)?.into_temp_path(),
        };
        name.persist(&self.path)?;
        File::open(self.directory())?.sync_all()
    }

    fn directory(&self) -> &Path {
        self.path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
    }
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".pinwire-cast-");
    builder
}
