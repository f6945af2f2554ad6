//! Memory that, like a GPU's, is reached only by descriptor and by copies. It lets the tests show that
//! nothing relies on a host view.

use model::error::Result;
use model::hardware::Pages;

use super::{Allocation, DmaBuf, HostMemory};

/// No process can map this, so code that takes it for a pointer crashes.
const ADDRESS: u64 = 0x00de_ad00_0000_0000;

pub struct DmaBufStandIn(HostMemory);

impl DmaBufStandIn {
    pub fn new(len: usize) -> Result<Self> {
        HostMemory::shared(len, Pages::Normal).map(Self)
    }
}

impl Allocation for DmaBufStandIn {
    fn address(&self) -> u64 {
        ADDRESS
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn dmabuf(&self) -> Option<DmaBuf> {
        self.0.descriptor().map(|descriptor| DmaBuf { descriptor, offset: 0, is_data_direct: false })
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        Allocation::write(&self.0, offset, bytes)
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        Allocation::read(&self.0, offset, bytes)
    }

    fn clear(&self, offset: usize, len: usize) -> Result<()> {
        Allocation::clear(&self.0, offset, len)
    }
}
