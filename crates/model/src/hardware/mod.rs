//! Descriptions of ports, verbs, counters and GPUs. Nothing here touches a device.

mod api;
mod card;
mod counters;
mod endpoint;
mod footprint;
mod gpu;
mod health;
mod line_rate;
mod memory;
mod opcode;
mod partition;
mod path;
mod pci;
mod port;
mod port_filter;
mod rails;
pub mod shm;
mod source_ports;

pub use self::api::{Api, PostingNeeds, ProviderFeatures};
pub use self::card::{Card, PcieUplink};
pub use self::counters::{CounterKind, Counters, counter_change, counts_pauses, sum_of};
pub use self::endpoint::{Endpoint, Probing};
pub use self::footprint::Footprint;
pub use self::gpu::{GpuChoice, GpuDriver, GpuRegistration, WhichGpu};
pub use self::health::{Health, InstalledGpu, Qos};
pub use self::memory::{CACHE_LINE, Pages};
pub use self::opcode::{Opcode, Transport};
pub use self::partition::{FULL_MEMBER, PartitionKeys};
pub use self::path::{PathAttr, PathInEffect};
pub use self::pci::{PciAddress, PcieDistance, PciePath};
pub use self::port::{Attachment, DeviceLimits, Gid, GidType, InterfaceAddress, LinkLayer, PcieLink, PcieSlot, Port};
pub use self::port_filter::PortFilter;
pub use self::rails::{AbsentRail, RailChoice, Unpaired, UnusablePort};
pub use self::source_ports::{MOST_PATHS, SourcePorts, USUAL_PATHS, label_of_source_port, source_port_of_label};
