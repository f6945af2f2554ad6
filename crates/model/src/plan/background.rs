//! Other traffic on the path of a case.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::parse_op;
use super::{Case, CoreSlot, HIGHEST_RATE, Params, Scenario, Spacing};
use crate::error::{Result, require};
use crate::hardware::Opcode;
use crate::units::{Length, Parsed, Rate, Sweep, format_rate, format_size, parse_list, parse_rate, parse_size};

/// Beyond the case's own time, for its setting up and its last exchanges.
const SPARE_TIME: Duration = Duration::from_secs(5);
/// Beside a case that ends by count.
const LONGEST: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Background {
    pub op: Opcode,
    pub size_bytes: u64,
    pub depth: u32,
    /// Of Poisson arrivals. Null where it keeps its queue full.
    pub rate_per_sec: Option<f64>,
    /// Null for the case's own.
    pub service_level: Option<u8>,
    pub traffic_class: Option<u8>,
}

impl Background {
    fn parse(text: &str) -> Parsed<Self> {
        let (message, rate) = text.split_once('@').map_or((text, None), |(message, rate)| (message, Some(rate)));
        let (op, size) = message.split_once(':').ok_or("write it as write:64K, or write:64K@10Gbit/s")?;
        let size_bytes = parse_size(size)?;
        let rate_per_sec = rate.map(parse_rate).transpose()?.map(|rate| match rate {
            Rate::Messages(rate) => rate,
            Rate::Bits(bits) => (bits / 8.0 / size_bytes as f64).min(f64::MAX),
        });
        let op = parse_op(op)?;
        if op.is_atomic() && size_bytes != 8 {
            return Err(format!("{op} always moves 8 bytes"));
        } else if rate_per_sec.is_some_and(|rate| rate > HIGHEST_RATE) {
            return Err(format!("that is more than {}", format_rate(HIGHEST_RATE)));
        }
        Ok(Self { op, size_bytes, depth: 128, rate_per_sec, service_level: None, traffic_class: None })
    }
}

/// The idle path comes first.
pub(super) fn idle_and_loaded(text: &str) -> Parsed<Sweep<Option<Background>>> {
    Ok(Sweep([None].into_iter().chain(parse_list(text, Background::parse)?.0.into_iter().map(Some)).collect()))
}

impl fmt::Display for Background {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.op, format_size(self.size_bytes).replace(' ', ""))?;
        self.rate_per_sec.iter().try_for_each(|rate| write!(f, "@{}", format_rate(*rate).replace(' ', "")))?;
        Some(self.depth).iter().filter(|depth| **depth != 128).try_for_each(|depth| write!(f, " depth {depth}"))?;
        self.service_level.iter().try_for_each(|level| write!(f, " SL {level}"))?;
        self.traffic_class.iter().try_for_each(|class| write!(f, " class {class}"))
    }
}

impl Case {
    /// The stream that is to run beside this case, from the same end. It is stopped when the case ends.
    pub fn background(&self) -> Option<Self> {
        let Background { op, size_bytes, depth, rate_per_sec, service_level, traffic_class } =
            self.params.load.background?;
        let mut params = Params { path: self.params.path.clone(), ..Params::default() };
        params.path.rdma_cm =
            if self.params.traffic.multicast { Params::default().path.rdma_cm } else { params.path.rdma_cm };
        params.path.service_level = service_level.unwrap_or(params.path.service_level);
        params.path.traffic_class = traffic_class.unwrap_or(params.path.traffic_class);
        // Beside UC and UD it is RC, which has every verb and loses nothing.
        params.traffic.transport =
            Some(self.params.traffic.transport).filter(|own| own.is_reliable()).unwrap_or_default();
        params.traffic.op = op;
        params.traffic.size_bytes = size_bytes;
        params.traffic.depth = depth;
        params.traffic.mtu_bytes = self.params.traffic.mtu_bytes;
        // Otherwise its queue would fill and drain in waves.
        params.traffic.signal_every = (size_bytes >= 4096).then_some(1);
        params.run.wait = self.params.run.wait;
        params.load.rate_per_sec = rate_per_sec;
        params.load.arrivals = rate_per_sec.map(|_| Spacing::Poisson);
        // A case with Poisson arrivals of its own must not draw the same ones.
        params.load.seed = rate_per_sec.map(|_| !self.params.load.seed.unwrap_or(0) >> 32);
        let is_timed =
            matches!(self.params.length(), Length::Time(_)) && !matches!(self.params.warmup(), Length::Count(1..));
        let time = if is_timed {
            self.expected_time().mul_f64(2.0) + SPARE_TIME
        } else {
            LONGEST.max(self.expected_time() * 2)
        };
        params.set_length(Length::Time(time));
        params.set_warmup(Length::Count(0));
        let core_slots =
            self.core_slots.map(|slots| slots.map(|slot| CoreSlot { place: slot.place + slot.of / 2, ..slot }));
        Some(Self {
            core_slots,
            ..Self::new(if rate_per_sec.is_some() { Scenario::Load } else { Scenario::Bw }, params)
        })
    }
}

pub(super) fn check(case: &Case) -> Result<()> {
    let Some(traffic) = case.background() else { return Ok(()) };
    require!(
        !case.params.run.reversed,
        "the background is sent by the client; leave out --reversed, or swap the hosts"
    );
    traffic.check().map_err(|error| error.context("in the background"))
}
