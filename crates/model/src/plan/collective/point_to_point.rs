//! What the collectives of sends and receives share: how the messages from one host to another are spread over the rails
//! and the channels, and cut into slices.

use super::{Hop, Lane, Shape, Slice, Terms};

pub const LARGEST_SLICE: u64 = 128 << 10;
pub const DEPTH: u32 = 8;
/// The parts of a message start at multiples of this.
const ALIGNMENT: u64 = 4 << 10;

/// All that the GPUs of one host send to those of another.
pub struct Messages {
    pub count: u64,
    pub bytes: u64,
}

impl Messages {
    /// The rails that each message is spread over, and the messages that each rail has a part of. With a GPU for each
    /// rail, a message keeps to one.
    #[inline]
    fn spread(&self, shape: &Shape) -> (u64, u64) {
        let (mut divisor, mut rest) = (shape.rails, self.count % shape.rails);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        (shape.rails / divisor, self.count / divisor)
    }

    /// Smaller messages go in smaller slices.
    #[inline]
    fn slice_bytes(&self) -> u64 {
        match self.bytes / LARGEST_SLICE {
            0 => LARGEST_SLICE / 4,
            1..8 => LARGEST_SLICE / 2,
            _ => LARGEST_SLICE,
        }
    }

    pub fn lane(&self, shape: &Shape, hop: Hop, channel: u64) -> Lane {
        let (rails, messages) = self.spread(shape);
        let (rail, of_rail) = (channel % shape.rails, channel / shape.rails);
        let parts = self.bytes.div_ceil(LARGEST_SLICE).next_power_of_two().min(rails * shape.channels);
        let each = self.bytes.div_ceil(parts).next_multiple_of(ALIGNMENT);
        let start = self.bytes.min((of_rail * rails + rail % rails) * each);
        let bytes = each.min(self.bytes - start);
        let offset = rail / rails * messages * self.bytes + start;
        Lane { hop, offset, bytes, slices: messages * bytes.div_ceil(self.slice_bytes()) }
    }

    #[inline]
    pub fn slice(&self, shape: &Shape, lane: &Lane, number: u64) -> Slice {
        let most = self.slice_bytes();
        let of_a_message = lane.bytes.div_ceil(most);
        let done = number % of_a_message * most;
        Slice {
            offset: lane.offset + number / of_a_message * self.bytes + done,
            bytes: most.min(lane.bytes - done),
            // Each pair of hosts has bytes of its own.
            terms: Terms::of_one(u64::from(lane.hop.from) * shape.hosts + u64::from(lane.hop.to)),
            is_forwarded: false,
        }
    }
}
