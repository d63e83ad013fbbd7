//! Mappings that another process can map too.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use rustix::system::sysinfo;

/// Names a region within its process. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionId(pub u64);

/// A page-aligned, shared mapping of an anonymous file whose size cannot change.
#[derive(Debug)]
pub struct Region {
    id: RegionId,
    map: MmapRaw,
    file: Option<OwnedFd>,
    retired: AtomicBool,
}

/// Where pool memory lies.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The region that holds it.
    pub region: &'a Arc<Region>,
    /// Its distance from the region's start, in bytes.
    pub offset: usize,
}

impl Region {
    /// Maps `size` zeroed bytes.
    pub fn create(size: usize) -> io::Result<Self> {
        check_size(size)?;
        let file = fs::memfd_create("pinwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, size as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self::new(MmapOptions::new().len(size).map_raw(&file)?, Some(file)))
    }

    /// Maps the whole of a peer's region, and keeps no descriptor for it.
    pub fn open(file: BorrowedFd<'_>) -> io::Result<Self> {
        // A file that shrank under its mapping would end this process with SIGBUS.
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the region is not sealed"));
        }
        Ok(Self::new(MmapRaw::map_raw(&file)?, None))
    }

    fn new(map: MmapRaw, file: Option<OwnedFd>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = RegionId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self { id, map, file, retired: AtomicBool::new(false) }
    }

    /// This process's name for the region.
    pub fn id(&self) -> RegionId {
        self.id
    }

    /// The first byte.
    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        // SAFETY: a successful `mmap` without `MAP_FIXED` never returns null.
        unsafe { NonNull::new_unchecked(self.map.as_mut_ptr()) }
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.map.len()
    }

    /// The descriptor to pass to a peer. Only a region made by [`Region::create`] has one.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(AsFd::as_fd)
    }

    /// Whether its pool has given the region up, so that whoever registered or shared it should
    /// let go too.
    pub fn is_retired(&self) -> bool {
        // Relaxed: a hint that guards no data.
        self.retired.load(Ordering::Relaxed)
    }

    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}

/// Refuses sizes for which the kernel would end the process: at once for a file past its limit, and
/// on use for more memory than the host has.
fn check_size(size: usize) -> io::Result<()> {
    let host = sysinfo();
    let memory = (host.totalram as usize).saturating_add(host.totalswap as usize);
    let memory = memory.saturating_mul(host.mem_unit as usize);
    let text = match getrlimit(Resource::Fsize).current {
        _ if size > memory => format!("this host has only {memory} bytes of memory and swap"),
        Some(limit) if size as u64 > limit => {
            format!("shared memory of {size} bytes is past the limit on file size; raise ulimit -f")
        }
        _ => return Ok(()),
    };
    Err(io::Error::new(io::ErrorKind::OutOfMemory, text))
}
