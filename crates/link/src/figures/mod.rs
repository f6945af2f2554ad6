//! A result's keys, as views of what was measured.

mod ends;
mod offered;
mod transfer;

pub use self::ends::{PortPairs, describe_ends};
pub use self::offered::describe_offered;
pub use self::transfer::{Extent, describe, describe_traffic};
