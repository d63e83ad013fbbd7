//! Mappings that another process can map too.

use std::borrow::Cow;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{io, mem};

use memmap2::{MmapOptions, MmapRaw};
use pinwire_os::fork::Origin;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use rustix::system::sysinfo;

use crate::Limit;
use crate::directory::Listing;
use crate::fork::{PrivateOnFork, Replacement};
use crate::heap::Allocation;
use crate::pages::Pins;

/// Names a region within its process. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionId(pub u64);

/// Counts the regions that have been retired.
static RETIREMENTS: AtomicU64 = AtomicU64::new(0);

/// A page-aligned mapping, as a rule of an anonymous file whose size cannot change. Or else it is one
/// of the program's own allocations.
#[derive(Debug)]
pub struct Region {
    id: RegionId,
    /// Present if this process's own buffers lie in it. It is dropped before the memory.
    _listing: Option<Listing>,
    /// Present if buffers lie in a shared mapping. It is dropped before the mapping and the file.
    private_on_fork: Option<PrivateOnFork>,
    memory: Memory,
    file: Option<OwnedFd>,
    origin: Origin,
    retired: AtomicBool,
    holders: Mutex<Vec<Weak<dyn Holder>>>,
    pub(crate) pins: Pins,
}

#[derive(Debug)]
enum Memory {
    Mapped(MmapRaw),
    Adopted(Allocation),
}

/// Something that has a region registered.
pub trait Holder: Send + Sync {
    /// Called once, on any thread, when an adopted region is retired.
    fn let_go(&self);
}

/// Where a buffer lies.
#[derive(Clone, Debug)]
pub struct Place<'a> {
    /// The region that holds it.
    pub region: Cow<'a, Arc<Region>>,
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
        Self::mapped(MmapOptions::new().len(size).map_raw(&file).map_err(Limit::blame)?, Some(file))
    }

    /// As [`Region::create`], for a pool. If the process may make no file, the region has none, and
    /// its blocks reach same-host peers as copies.
    pub(crate) fn create_for_buffers(size: usize) -> io::Result<Arc<Self>> {
        let lacks_file =
            |error| matches!(Limit::behind(error), Some(Limit::OpenFiles | Limit::FileSize));
        let mut region = match Self::create(size) {
            Err(ref error) if lacks_file(error) => Self::mapped(
                MmapOptions::new().len(size).map_anon().map_err(Limit::blame)?.into(),
                None,
            )?,
            region => region?,
        };
        if let (Some(file), Memory::Mapped(map)) = (&region.file, &region.memory) {
            let replacement = Replacement::File(file.as_raw_fd());
            // SAFETY: the region drops its mapping and its file later.
            region.private_on_fork = Some(unsafe { PrivateOnFork::new(map, replacement) }?);
        }
        Ok(region.list())
    }

    pub(crate) fn adopt(allocation: Allocation, origin: Origin) -> Arc<Self> {
        Self::new(Memory::Adopted(allocation), None, origin).list()
    }

    /// Undoes [`Region::adopt`], unless something else holds the region.
    pub(crate) fn into_allocation(region: Arc<Self>) -> Result<Allocation, Arc<Self>> {
        match Arc::try_unwrap(region)? {
            Self { memory: Memory::Adopted(allocation), .. } => Ok(allocation),
            mapped => Err(Arc::new(mapped)),
        }
    }

    /// Maps the whole of a peer's region, and keeps no descriptor for it.
    pub fn open(file: BorrowedFd<'_>) -> io::Result<Self> {
        // A file that shrank under its mapping would end this process with SIGBUS.
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the region is not sealed"));
        }
        Self::mapped(MmapRaw::map_raw(&file).map_err(Limit::blame)?, None)
    }

    /// As [`Region::open`], for a region of a peer's pool.
    pub fn open_for_buffers(file: BorrowedFd<'_>) -> io::Result<Self> {
        let mut region = Self::open(file)?;
        let Memory::Mapped(map) = &region.memory else { return Ok(region) };
        let mut options = MmapOptions::new();
        // SAFETY: nothing is read through the second mapping, and the region drops its own later.
        region.private_on_fork = Some(unsafe {
            let ready = options.len(region.size()).no_reserve_swap().map_copy_read_only(&file);
            PrivateOnFork::new(map, ready.map_or(Replacement::None, Replacement::Ready))
        }?);
        Ok(region)
    }

    fn mapped(map: MmapRaw, file: Option<OwnedFd>) -> io::Result<Self> {
        Ok(Self::new(Memory::Mapped(map), file, Origin::here()?))
    }

    fn new(memory: Memory, file: Option<OwnedFd>, origin: Origin) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = RegionId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let (_listing, private_on_fork, retired, holders, pins) = Default::default();
        Self { id, _listing, private_on_fork, memory, file, origin, retired, holders, pins }
    }

    fn list(self) -> Arc<Self> {
        let (address, size) = (self.base().addr().get(), self.size());
        let listing = |this: &Weak<Self>| Some(Listing::new(address, (size, this.clone())));
        Arc::new_cyclic(|this| Self { _listing: listing(this), ..self })
    }

    /// This process's name for the region.
    pub fn id(&self) -> RegionId {
        self.id
    }

    /// The first byte.
    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        match &self.memory {
            // SAFETY: a successful `mmap` without `MAP_FIXED` never returns null.
            Memory::Mapped(map) => unsafe { NonNull::new_unchecked(map.as_mut_ptr()) },
            Memory::Adopted(allocation) => allocation.start,
        }
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.memory {
            Memory::Mapped(map) => map.len(),
            Memory::Adopted(allocation) => allocation.initialised,
        }
    }

    /// Whether it is one of the program's own allocations, whose pages others may share.
    pub fn is_adopted(&self) -> bool {
        matches!(self.memory, Memory::Adopted(_))
    }

    /// Has `holder` let go of an adopted region as it is retired, so that the program gets its memory
    /// back at once.
    pub fn add_holder(&self, holder: Weak<dyn Holder>) {
        let mut holders = self.holders.lock().unwrap_or_else(PoisonError::into_inner);
        holders.retain(|holder| holder.strong_count() > 0);
        holders.extend(self.is_adopted().then_some(holder));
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

    /// Whether its pool or its buffer has given the region up, so that whoever registered or shared it should
    /// let go too.
    pub fn is_retired(&self) -> bool {
        // Relaxed: a hint that guards no data.
        self.retired.load(Ordering::Relaxed)
    }

    /// A count that grows after any region has been retired.
    pub fn retirements() -> u64 {
        // Acquire: pairs with `retire`, so that the region is seen to be retired.
        RETIREMENTS.load(Ordering::Acquire)
    }

    pub(crate) fn retire(&self) {
        // The registrations are the parent's, and a thread that the child lacks may hold the lock.
        if !self.is_inherited() {
            let holders =
                mem::take(&mut *self.holders.lock().unwrap_or_else(PoisonError::into_inner));
            holders.iter().filter_map(Weak::upgrade).for_each(|holder| holder.let_go());
        }
        self.retired.store(true, Ordering::Relaxed);
        RETIREMENTS.fetch_add(1, Ordering::Release);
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
