//! A protection domain's memory keys, in a table that peers can read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use model::error::{Result, failed};
use model::hardware::Pages;

use crate::memory::{Buffer, HostMemory};
use crate::mr::KeyedRange;
use crate::{AccessFlags, DomainId, Lkey, MrHandle, Rkey};

/// A key's low half is its row, and its high half tells one use of the row from the next.
const ROWS: usize = 1 << 16;
const ROW_BYTES: usize = 48;
const FREE: u64 = 0;
const BEING_FILLED: u64 = u64::MAX;

#[derive(Clone, Copy)]
enum Column {
    Key,
    AccessFlags,
    Descriptor,
    BufferAddress,
    Start,
    End,
}

fn cell(table: &HostMemory, row: usize, column: Column) -> &AtomicU64 {
    table.word(row * ROW_BYTES + column as usize * 8)
}

pub fn access_bits(access: AccessFlags) -> u64 {
    u64::from(access.read) | u64::from(access.write) << 1 | u64::from(access.atomic) << 2
}

/// A region's two keys are one number here, so either kind of range becomes this.
pub type ShmRange = KeyedRange<u32>;

pub struct KeyTable {
    table: HostMemory,
    uses: AtomicU32,
    pub domain: DomainId,
}

impl KeyTable {
    pub fn new() -> Result<Arc<Self>> {
        let table = HostMemory::shared(ROWS * ROW_BYTES, Pages::OnDemand)?;
        Ok(Arc::new(Self { table, uses: AtomicU32::new(0), domain: DomainId::unused() }))
    }

    pub fn descriptor(&self) -> i32 {
        self.table.descriptor().unwrap_or(-1)
    }

    pub fn register(self: &Arc<Self>, buffer: &Buffer, range: &Range<usize>, access: AccessFlags) -> Result<ShmMr> {
        let claim = |row: &usize| {
            cell(&self.table, *row, Column::Key).compare_exchange(FREE, BEING_FILLED, AcqRel, Relaxed).is_ok()
        };
        let row =
            (0..ROWS).find(claim).ok_or_else(|| failed!("shm has no more than {ROWS} memory regions; use fewer"))?;
        let key = (self.uses.fetch_add(1, Relaxed) % 0xffff + 1) << 16 | row as u32;
        let descriptor = buffer.dmabuf().map(|dmabuf| dmabuf.descriptor).or_else(|| buffer.host_view()?.descriptor());
        for (column, value) in [
            (Column::AccessFlags, access_bits(access)),
            (Column::Descriptor, descriptor.unwrap_or(-1) as u64),
            (Column::BufferAddress, buffer.address()),
            (Column::Start, range.start as u64),
            (Column::End, range.end as u64),
            (Column::Key, key.into()),
        ] {
            cell(&self.table, row, column).store(value, Release);
        }
        Ok(ShmMr { table: self.clone(), key })
    }
}

pub struct ShmMr {
    table: Arc<KeyTable>,
    key: u32,
}

impl MrHandle for ShmMr {
    fn keys(&self) -> (Lkey, Rkey) {
        (Lkey::new(self.key, self.table.domain), Rkey(self.key))
    }

    fn change_access(&mut self, access: AccessFlags) -> Result<()> {
        cell(&self.table.table, self.key as usize % ROWS, Column::AccessFlags).store(access_bits(access), Release);
        Ok(())
    }
}

impl Drop for ShmMr {
    fn drop(&mut self) {
        cell(&self.table.table, self.key as usize % ROWS, Column::Key).store(FREE, Release);
    }
}

/// For each row, the key that it had when its buffer was mapped.
type Mappings = Vec<Option<(u32, Arc<HostMemory>)>>;

/// What this process has mapped of one domain. Its threads share that, or their mappings would grow with the square
/// of their number.
struct MappedDomain {
    table: HostMemory,
    buffers: Mutex<Mappings>,
}

impl MappedDomain {
    fn open(pid: u32, fd: i32) -> std::io::Result<Arc<Self>> {
        static BY_INODE: Mutex<BTreeMap<u64, Weak<MappedDomain>>> = Mutex::new(BTreeMap::new());
        let inode = std::fs::metadata(format!("/proc/{pid}/fd/{fd}"))?.ino();
        let mut known = BY_INODE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(domain) = known.get(&inode).and_then(Weak::upgrade) {
            return Ok(domain);
        }
        let domain = Arc::new(Self { table: HostMemory::open_shared(pid, fd)?, buffers: Mutex::default() });
        if domain.table.size() < ROWS * ROW_BYTES {
            return Err(std::io::Error::other("its key table is too small"));
        }
        known.retain(|_, other| other.strong_count() > 0);
        known.insert(inode, Arc::downgrade(&domain));
        Ok(domain)
    }

    #[cold]
    fn buffer(&self, pid: u32, key: u32) -> Option<Arc<HostMemory>> {
        let row = key as usize % ROWS;
        let mut buffers = self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        if buffers.len() <= row {
            buffers.resize(row + 1, None);
        }
        if buffers[row].as_ref().is_none_or(|(mapped, _)| *mapped != key) {
            let fd = cell(&self.table, row, Column::Descriptor).load(Acquire) as i32;
            buffers[row] = Some((key, Arc::new(HostMemory::open_shared(pid, fd).ok()?)));
        }
        buffers[row].clone().map(|(_, buffer)| buffer)
    }
}

/// One domain's memory as a requester sees it. Nothing in the table is trusted.
pub struct KeyView {
    pid: u32,
    domain: Arc<MappedDomain>,
    /// A copy of the domain's, which needs no lock.
    mapped: Mappings,
}

impl KeyView {
    /// Maps what is registered already, so that the first messages need not.
    pub fn open(pid: u32, fd: i32) -> std::io::Result<Self> {
        let mut view = Self { pid, domain: MappedDomain::open(pid, fd)?, mapped: Vec::new() };
        for row in 0..ROWS {
            match cell(&view.domain.table, row, Column::Key).load(Acquire) {
                FREE => break,
                key => _ = view.resolve(ShmRange { address: 0, len: 0, key: key as u32 }, AccessFlags::LOCAL),
            }
        }
        Ok(view)
    }

    /// The buffer and offset behind `range`, if its key is live, covers it and allows `needed`.
    pub fn resolve(&mut self, range: ShmRange, needed: AccessFlags) -> Option<(&HostMemory, usize)> {
        let row = range.key as usize % ROWS;
        let read = |column| cell(&self.domain.table, row, column).load(Acquire);
        if read(Column::Key) != u64::from(range.key)
            || range.key == 0
            || !read(Column::AccessFlags) & access_bits(needed) != 0
        {
            return None;
        }
        if self.mapped.len() <= row {
            self.mapped.resize_with(row + 1, || None);
        }
        if self.mapped[row].as_ref().is_none_or(|(key, _)| *key != range.key) {
            self.mapped[row] = Some((range.key, self.domain.buffer(self.pid, range.key)?));
        }
        let (_, buffer) = self.mapped[row].as_ref()?;
        let offset = range.address.checked_sub(read(Column::BufferAddress))?;
        let inside = offset >= read(Column::Start)
            && offset.checked_add(range.len)? <= read(Column::End).min(buffer.size() as u64);
        inside.then_some((buffer, offset as usize))
    }
}
