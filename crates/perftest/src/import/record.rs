//! What one of perftest's results means.

use std::str::FromStr;

use clap::ValueEnum;
use model::hardware::{GpuChoice, GpuDriver, GpuRegistration, LinkLayer, Opcode, Transport, WhichGpu, shm};
use model::plan::{
    Case, GpuParams, MemoryParams, Params, PathParams, QueueParams, Role, RunParams, Scenario, TrafficParams,
};
use model::report::{DeviceFacts, Host, Origin, Outcome, WarningKind};
use model::stats::{Definition, Latency};

use super::run::{ADDRESS, BARE, DMABUF, Fields, GPU, MEMORY, Row, Run, UNIT, clipped};
use super::table::is_nan;
use super::{Hints, Unit};

const BITS_PER_MEBIBYTE: f64 = 1_048_576.0 * 8.0;

pub enum Fault {
    /// The user can supply what is missing, so the import stops.
    NeedsOption(&'static str),
    /// The row is left out.
    Unreadable(String),
}

type Parsed<T> = Result<T, Fault>;

/// The memory that one end used.
struct Memory {
    gpu: Option<GpuChoice>,
    registration: Option<GpuRegistration>,
    /// A kind that rdmabench has no setting for.
    other: Option<String>,
}

impl Memory {
    fn of(settings: &Fields) -> Self {
        let get = |key| settings.get(key).map(String::as_str);
        let switched_on = |key, kind| get(key).filter(|value| value.eq_ignore_ascii_case("on")).map(|_| kind);
        let kind = get(MEMORY)
            .or(get("cudadevice").map(|_| "cuda"))
            .or(switched_on("userocmmemory", "rocm"))
            .or(switched_on("usemusamemory", "musa"));
        let driver = GpuDriver::ALL.into_iter().find(|driver| kind == Some(&driver.to_string()));
        let number = get(GPU).or(get("cudadevice")).and_then(|number| number.parse().ok());
        Self {
            gpu: driver.map(|driver| GpuChoice(Some((driver, number.map_or(WhichGpu::Nearest, WhichGpu::Numbered))))),
            registration: driver.and(get(DMABUF)).map(|_| GpuRegistration::Dmabuf),
            other: if driver.is_none() { kind.map(String::from) } else { None },
        }
    }
}

/// A row with the settings of its run.
pub struct Record<'a> {
    pub run: &'a Run,
    pub row: &'a Row,
}

impl Record<'_> {
    fn text(&self, key: &str) -> Option<&str> {
        self.row
            .cells
            .get(key)
            .map(String::as_str)
            .or(self.run.get(key))
            .filter(|text| !text.is_empty() && *text != "null")
    }

    fn is_on(&self, key: &str) -> bool {
        self.text(key).is_some_and(|text| text.eq_ignore_ascii_case("on"))
    }

    fn number(&self, key: &str) -> Parsed<Option<f64>> {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| (0.0..1e18).contains(number));
            number
                .ok_or_else(|| Fault::Unreadable(format!("{:?} is not a number as perftest prints it", clipped(text))))
        };
        self.text(key).filter(|text| !is_nan(text)).map(parse).transpose()
    }

    fn whole<T: FromStr>(&self, key: &str) -> Parsed<Option<T>> {
        self.number(key)?
            .map(|number| {
                number.to_string().parse().map_err(|_| Fault::Unreadable(format!("{number} is not a count that fits")))
            })
            .transpose()
    }

    fn case(&self, hints: Hints) -> Parsed<Case> {
        let title = self.text("test").unwrap_or_default().to_lowercase().replace(['_', ' '], "");
        let verbs = [
            ("cmpandswap", Opcode::CmpSwap),
            ("atomic", Opcode::FetchAdd),
            ("writeimm", Opcode::WriteImm),
            ("rdmawrite", Opcode::Write),
            ("rdmaread", Opcode::Read),
            ("sendimm", Opcode::SendImm),
            ("send", Opcode::Send),
        ];
        let (op, scenario) = match (verbs.into_iter().find(|(word, _)| title.contains(word)), hints.program) {
            (Some((_, op)), _) => (op, if title.contains("latency") { Scenario::Lat } else { Scenario::Bw }),
            (None, Some(program)) => (program.op, program.scenario),
            (None, None) => {
                return Err(Fault::NeedsOption(
                    "nothing says which program this is from; name it, as in --program ib_write_bw",
                ));
            }
        };
        let transport = self.text("connectiontype").map(|name| {
            serde_json::from_value::<Transport>(name.to_lowercase().into())
                .map_err(|_| Fault::Unreadable(format!("a report has no place for a run on the transport {name:?}")))
        });
        let transport: Transport = transport.transpose()?.unwrap_or_default();
        // perftest counts the queue pairs that send and those that are sent to.
        let counts_both_halves =
            transport.has_target_qps() && (scenario == Scenario::Lat || title.contains("bidirectional"));
        let params = Params {
            traffic: TrafficParams {
                op,
                transport,
                size_bytes: self
                    .whole("msgsize")?
                    .or(hints.size)
                    .ok_or(Fault::NeedsOption("nothing says the message size; give it with --size"))?,
                depth: if scenario == Scenario::Lat { 1 } else { self.whole("txdepth")?.unwrap_or(128) },
                signal_every: self.whole("cqmoderation")?,
                mtu_bytes: self.whole("mtu")?,
                post_list: self.whole("postlist")?.unwrap_or(1),
                inline_bytes: self.whole("maxinlinedata")?,
                qps: (self.whole::<u32>("numberofqps")?.unwrap_or(1) >> u8::from(counts_both_halves)).max(1),
                multicast: title.contains("multicast"),
                ..Default::default()
            },
            run: RunParams { bidirectional: title.contains("bidirectional"), ..Default::default() },
            queues: QueueParams {
                outstanding_reads: self.whole("outstandreads")?,
                recv_depth: self.whole("rxdepth")?,
                srq: self.is_on("usingsrq") && (op.consumes_receive() || !transport.has_target_qps()),
                ..Default::default()
            },
            memory: MemoryParams { relaxed_ordering: self.is_on("pcierelaxorder").into(), ..Default::default() },
            path: PathParams {
                rdma_cm: self.is_on("rdmacmqps").into(),
                traffic_class: self.whole("tos")?.unwrap_or(0),
                ..Default::default()
            },
            gpu: self.gpus(),
            ..Params::default()
        };
        let mut case = Case::new(scenario, params);
        case.name.extend(title.contains("multicast").then_some(" multicast"));
        Ok(case)
    }

    /// An end says nothing of the other's memory.
    fn gpus(&self) -> GpuParams {
        let own = Memory::of(&self.run.settings);
        let server = self.run.server.as_ref().map(Memory::of);
        GpuParams {
            gpu: own.gpu,
            gpu_registration: own.registration,
            server_gpu: server.as_ref().filter(|end| end.gpu != own.gpu).map(|end| end.gpu.unwrap_or(GpuChoice::NONE)),
            server_gpu_registration: server
                .and_then(|end| end.registration)
                .filter(|way| Some(*way) != own.registration),
        }
    }

    fn origin(&self) -> Origin {
        let mut ends = [&self.run.settings].into_iter().chain(&self.run.server);
        Origin {
            host: self.run.host.as_deref().or(self.text(ADDRESS)).map(String::from),
            device: self.text("device").map(String::from),
            other_memory: ends.find_map(|settings| Memory::of(settings).other),
        }
    }

    pub fn outcome(&self, hints: Hints) -> Parsed<Outcome> {
        let mut outcome = Outcome::new(&self.case(hints)?);
        let iterations = self.whole::<u64>("niterations")?;
        let bare = self.number(BARE)?;
        let unit = self.text(UNIT).and_then(|unit| Unit::from_str(unit, true).ok()).or(hints.unit);
        // It prints one direction's count, and both directions' rates.
        outcome.flow.messages = if outcome.params.run.bidirectional { None } else { iterations };
        outcome.flow.bytes =
            outcome.flow.messages.and_then(|messages| messages.checked_mul(outcome.params.traffic.size_bytes));
        match (outcome.scenario, bare, unit) {
            (Scenario::Lat, Some(_), Some(Unit::Mib | Unit::Gbit | Unit::Mpps)) => {
                return Err(Fault::NeedsOption("a latency's --unit is usec"));
            }
            (Scenario::Lat, ..) => self.add_latency(&mut outcome, iterations.unwrap_or(0), bare)?,
            (_, Some(rate), Some(Unit::Mpps)) => outcome.flow.messages_per_sec = Some(rate * 1e6),
            _ => self.add_bandwidth(&mut outcome, unit, bare)?,
        }
        outcome.details.origin = Some(self.origin());
        outcome.warn(WarningKind::Imported);
        Ok(outcome)
    }

    fn add_bandwidth(&self, outcome: &mut Outcome, unit: Option<Unit>, bare: Option<f64>) -> Parsed<()> {
        let average = self
            .number("bwaverage")?
            .or(bare)
            .ok_or_else(|| Fault::Unreadable("this result has no bandwidth".into()))?;
        let rate = self.number("msgrate")?.map(|millions| millions * 1e6);
        let size = outcome.params.traffic.size_bytes as f64;
        let bits_each = match unit {
            Some(Unit::Mib) => BITS_PER_MEBIBYTE,
            Some(Unit::Gbit) => 1e9,
            _ if bare.is_some() => {
                return Err(Fault::NeedsOption("a bare number does not say its unit; give --unit mib, gbit or mpps"));
            }
            _ => {
                return Err(Fault::NeedsOption(
                    "this does not say its unit; give --unit mib, or --unit gbit if it ran with --report_gbits",
                ));
            }
        };
        // The two units are 119 times apart, which no rounding of the rate explains.
        let implied =
            rate.filter(|rate| *rate >= 1.0 && average >= 0.01).map(|rate| average * bits_each / (rate * size * 8.0));
        if implied.is_some_and(|ratio| !(0.1..10.0).contains(&ratio)) && self.text(UNIT).is_none() {
            return Err(Fault::NeedsOption(
                "the bandwidth in that --unit contradicts the message rate; give the other unit",
            ));
        }
        // What was rounded to 0 is not known.
        outcome.flow.gbits_per_sec = Some(average * bits_each / 1e9).filter(|gbits| *gbits > 0.0);
        outcome.flow.messages_per_sec = rate.filter(|rate| *rate > 0.0);
        outcome.details.peak_gbits_per_sec =
            self.number("bwpeak")?.map(|peak| peak * bits_each / 1e9).filter(|peak| *peak > 0.0);
        Ok(())
    }

    fn add_latency(&self, outcome: &mut Outcome, count: u64, bare: Option<f64>) -> Parsed<()> {
        let nanos = |key| Ok::<_, Fault>(self.number(key)?.map(|micros| (micros * 1000.0).round() as u64));
        let mean_ns = self.number("tavg")?.or(bare).map(|micros| (micros * 1e6).round() / 1000.0);
        let latency = Latency {
            definition: if outcome.params.traffic.op.fetches() {
                Definition::PostToCompletion
            } else {
                Definition::HalfRoundTrip
            },
            count,
            overflows: 0,
            min_ns: nanos("tmin")?,
            mean_ns,
            stdev_ns: nanos("tstdev")?.map(|nanos| nanos as f64),
            p50_ns: nanos("ttypical")?,
            p90_ns: None,
            p99_ns: nanos("percentile99")?,
            p999_ns: nanos("percentile99.9")?,
            p9999_ns: None,
            max_ns: nanos("tmax")?,
            histogram: None,
        };
        if latency.mean_ns.is_none() && latency.p50_ns.is_none() {
            return Err(Fault::Unreadable("this result has no latency".into()));
        }
        outcome.latency = Some(latency);
        outcome.flow.messages_per_sec = self.number("tpsaverage")?;
        Ok(())
    }

    /// perftest describes only the end that printed.
    pub fn host(&self) -> Option<Host> {
        let host = Host { hostname: self.origin().host, ..Host::with_only(Role::Client, self.device()) };
        (host.hostname.is_some() || host.device.name.is_some()).then_some(host)
    }

    fn device(&self) -> DeviceFacts {
        let name = self.text("device");
        // perftest calls EFA's link IB.
        let efa = name.is_some_and(|name| name.starts_with("efa"))
            || self.text("connectiontype").is_some_and(|transport| transport.eq_ignore_ascii_case("srd"));
        let link = if efa { "ethernet".into() } else { self.text("linktype").unwrap_or_default().to_lowercase() };
        DeviceFacts {
            efa,
            name: name.map(Into::into),
            link_layer: [("ib", LinkLayer::Infiniband), ("ethernet", LinkLayer::Ethernet)]
                .into_iter()
                .find_map(|(word, layer)| (link == word).then_some(layer)),
            simulated: name == Some(shm::NAME),
            software: name
                .is_some_and(|name| ["rxe", "siw"].iter().any(|start| name.to_lowercase().starts_with(start))),
            ..DeviceFacts::default()
        }
    }
}
