//! Mappings that another process can map too.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use pinwire_os::fork::Origin;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use rustix::system::sysinfo;

use crate::Limit;
use crate::fork::{PrivateOnFork, Replacement};
use crate::pages::Pins;

/// Names a region within its process. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionId(pub u64);

/// A page-aligned mapping, as a rule of an anonymous file whose size cannot change.
#[derive(Debug)]
pub struct Region {
    id: RegionId,
    /// Present if buffers lie in a shared mapping. It is dropped before the mapping and the file.
    private_on_fork: Option<PrivateOnFork>,
    map: MmapRaw,
    file: Option<OwnedFd>,
    origin: Origin,
    retired: AtomicBool,
    pub(crate) pins: Pins,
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
        // The kernel would end the process with a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| size as u64 > limit) {
            return Err(Limit::FileSize.into());
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("pinwire", flags).map_err(Limit::blame)?;
        fs::ftruncate(&file, size as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Self::new(MmapOptions::new().len(size).map_raw(&file).map_err(Limit::blame)?, Some(file))
    }

    /// As [`Region::create`], for a pool. If the process may make no file, the region has none, and
    /// its blocks reach same-host peers as copies.
    pub(crate) fn create_for_buffers(size: usize) -> io::Result<Self> {
        let lacks_file =
            |error| matches!(Limit::behind(error), Some(Limit::OpenFiles | Limit::FileSize));
        let mut region = match Self::create(size) {
            Err(ref error) if lacks_file(error) => Self::new(
                MmapOptions::new().len(size).map_anon().map_err(Limit::blame)?.into(),
                None,
            )?,
            region => region?,
        };
        if let Some(file) = &region.file {
            let replacement = Replacement::File(file.as_raw_fd());
            // SAFETY: the region drops its mapping and its file later.
            region.private_on_fork = Some(unsafe { PrivateOnFork::new(&region.map, replacement) }?);
        }
        Ok(region)
    }

    /// Maps the whole of a peer's region, and keeps no descriptor for it.
    pub fn open(file: BorrowedFd<'_>) -> io::Result<Self> {
        // A file that shrank under its mapping would end this process with SIGBUS.
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the region is not sealed"));
        }
        Self::new(MmapRaw::map_raw(&file).map_err(Limit::blame)?, None)
    }

    /// As [`Region::open`], for a region of a peer's pool.
    pub fn open_for_buffers(file: BorrowedFd<'_>) -> io::Result<Self> {
        let mut region = Self::open(file)?;
        let mut options = MmapOptions::new();
        // SAFETY: nothing is read through the second mapping, and the region drops its own later.
        region.private_on_fork = Some(unsafe {
            let ready = options.len(region.size()).no_reserve_swap().map_copy_read_only(&file);
            PrivateOnFork::new(&region.map, ready.map_or(Replacement::None, Replacement::Ready))
        }?);
        Ok(region)
    }

    fn new(map: MmapRaw, file: Option<OwnedFd>) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (id, origin) = (RegionId(NEXT_ID.fetch_add(1, Ordering::Relaxed)), Origin::here()?);
        let (retired, pins) = Default::default();
        Ok(Self { id, private_on_fork: None, map, file, origin, retired, pins })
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

    /// The descriptor to pass to a peer. A peer's region has none, and a pool's may lack one.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(AsFd::as_fd)
    }

    /// Whether this is a forked child, whose copy of the region no peer or device can see.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.origin.is_elsewhere()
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

/// The kernel would grant more memory than the host has, and end the process when it is used.
fn check_size(size: usize) -> io::Result<()> {
    let host = sysinfo();
    let memory = (host.totalram as usize).saturating_add(host.totalswap as usize);
    let memory = memory.saturating_mul(host.mem_unit as usize);
    if size > memory {
        let text = format!("this host has only {memory} bytes of memory and swap");
        return Err(io::Error::new(io::ErrorKind::OutOfMemory, text));
    }
    Ok(())
}
