//! Other traffic on the path of a case.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::parse_op;
use super::{Case, HIGHEST_RATE, Params, Scenario, Spacing};
use crate::error::Result;
use crate::hardware::Opcode;
use crate::units::{Length, Parsed, Rate, Sweep, format_rate, format_size, parse_list, parse_rate, parse_size};

/// How much longer than its case is expected to take it may run.
const SPARE_TIME: Duration = Duration::from_secs(24 * 3600);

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
    /// Which end sends it. In a result it is left out where that is the client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<BackgroundFrom>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BackgroundFrom {
    Client,
    Server,
    Both,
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
        Ok(Self { op, size_bytes, depth: 128, rate_per_sec, service_level: None, traffic_class: None, from: None })
    }
}

/// The idle path comes first.
pub(super) fn idle_and_loaded(text: &str) -> Parsed<Sweep<Option<Background>>> {
    Ok(Sweep([None].into_iter().chain(parse_list(text, Background::parse)?.0.into_iter().map(Some)).collect()))
}

impl fmt::Display for Background {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.op, format_size(self.size_bytes).replace(' ', ""))?;
        if let Some(rate) = self.rate_per_sec {
            write!(f, "@{}", format_rate(rate).replace(' ', ""))?;
        }
        if self.depth != 128 {
            write!(f, " depth {}", self.depth)?;
        }
        if let Some(level) = self.service_level {
            write!(f, " SL {level}")?;
        }
        if let Some(class) = self.traffic_class {
            write!(f, " class {class}")?;
        }
        match self.from {
            Some(BackgroundFrom::Server) => f.write_str(" from the server"),
            Some(BackgroundFrom::Both) => f.write_str(" both ways"),
            Some(BackgroundFrom::Client) | None => Ok(()),
        }
    }
}

impl Case {
    /// By default the client, unless only the server starts the case's own messages.
    fn background_from(&self) -> Option<BackgroundFrom> {
        let usual = if self.params.run.reversed { BackgroundFrom::Server } else { BackgroundFrom::Client };
        Some(self.params.load.background?.from.unwrap_or(usual))
    }

    /// The background as a result gives it, so that one from the client matches those of earlier releases.
    pub fn background_as_run(&self) -> Option<Background> {
        let from = self.background_from().filter(|from| *from != BackgroundFrom::Client);
        self.params.load.background.map(|background| Background { from, ..background })
    }

    /// The stream that is to run beside this case. It is stopped when the case ends.
    pub fn background(&self) -> Option<Self> {
        let Background { op, size_bytes, depth, rate_per_sec, service_level, traffic_class, .. } =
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
        params.run.reversed = self.background_from() == Some(BackgroundFrom::Server);
        params.run.bidirectional = self.background_from() == Some(BackgroundFrom::Both);
        // Each direction has the whole rate.
        params.load.rate_per_sec =
            rate_per_sec.map(|rate| if params.run.bidirectional { (2.0 * rate).min(HIGHEST_RATE) } else { rate });
        params.load.arrivals = rate_per_sec.map(|_| Spacing::Poisson);
        // A case with Poisson arrivals of its own must not draw the same ones.
        params.load.seed = rate_per_sec.map(|_| !self.params.load.seed.unwrap_or(0) >> 32);
        params.set_length(Length::Time(self.params.known_time().saturating_add(SPARE_TIME)));
        params.set_warmup(Length::Count(0));
        Some(Self::new(if rate_per_sec.is_some() { Scenario::Load } else { Scenario::Bw }, params))
    }
}

pub(super) fn check(case: &Case) -> Result<()> {
    let Some(traffic) = case.background() else { return Ok(()) };
    traffic.check().map_err(|error| error.context("in the background"))
}
