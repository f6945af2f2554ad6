//! What a stock perftest at the far end was started for, and how a plan is fitted to that.

use std::time::Duration;

use model::error::{Kind, Result, require};
use model::hardware::{Api, Opcode, Transport};
use model::plan::{Case, Defaults, Params, Plan, Role, Scenario};
use model::units::{Length, join};

/// The sizes of `-a`.
pub fn all_sizes() -> impl Iterator<Item = u64> {
    (1..=23).map(|power| 1 << power)
}

const FEWEST_ITERS: u64 = 5;
/// That of version 6.06.
const MOST_ITERS: u64 = 100_000_000;
const USUAL_SECONDS: u64 = 5;
/// The memory that perftest's small messages cycle through is at least this.
pub const CYCLE_BYTES: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizes {
    One,
    All,
    /// One size, until a signal ends the run.
    Endless,
}

/// What `-z` and `-R` hand to rdma_cm.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum CmUse {
    Nothing,
    Control,
    ControlAndData,
}

/// The flags that both ends of a perftest run must share.
#[derive(Clone, Debug, PartialEq)]
pub struct PerftestRun {
    pub is_lat: bool,
    pub op: Opcode,
    pub transport: Transport,
    pub multicast: bool,
    pub sizes: Sizes,
    /// The largest. On UD and SRD, the device lowers it unless it was given.
    pub size_bytes: u64,
    pub size_is_given: bool,
    /// For each queue pair and size, and 0 with `-D`.
    pub iters: u64,
    /// `-D`
    pub duration: Option<Duration>,
    pub qps: u32,
    pub bidirectional: bool,
    pub reversed: bool,
    pub in_gbits: bool,
    pub cm: CmUse,
    pub mtu_bytes: Option<u32>,
}

impl PerftestRun {
    pub fn is_timed(&self) -> bool {
        self.duration.is_some() || self.sizes == Sizes::Endless
    }

    pub fn seconds(&self) -> u64 {
        self.duration.map_or(USUAL_SECONDS, |time| time.as_secs())
    }

    /// Whether the software of both ends has a part in the traffic.
    pub fn is_two_sided(&self) -> bool {
        self.op.consumes_receive() || self.is_lat && !self.op.fetches()
    }

    /// Whether this end would send in a one-way run. perftest calls it the client.
    pub fn leads(&self, role: Role) -> bool {
        (role == Role::Client) != self.reversed
    }

    pub fn is_passive(&self, role: Role) -> bool {
        !self.leads(role) && !self.bidirectional && !self.is_two_sided()
    }

    pub fn program(&self) -> String {
        let verb = match self.op {
            Opcode::Send | Opcode::SendImm => "send",
            Opcode::Write | Opcode::WriteImm => "write",
            Opcode::Read => "read",
            Opcode::FetchAdd | Opcode::CmpSwap => "atomic",
        };
        format!("ib_{verb}_{}", if self.is_lat { "lat" } else { "bw" })
    }

    /// The program with these flags, and no host.
    pub fn command(&self) -> String {
        let flag = |applies: bool, flag: &str| applies.then(|| flag.to_owned());
        let words = [
            Some(self.program()),
            flag(self.op == Opcode::WriteImm, "--write_with_imm"),
            flag(self.op == Opcode::SendImm, "--send_with_imm"),
            flag(self.op == Opcode::CmpSwap, "-A CMP_AND_SWAP"),
            flag(self.transport != Transport::Rc, &format!("-c {}", self.transport.to_string().to_uppercase())),
            flag(self.multicast, "-g"),
            // It finds no GID by itself on EFA.
            flag(self.transport == Transport::Srd, "-x 0"),
            flag(self.sizes == Sizes::All, "-a"),
            flag(self.size_is_given && !self.op.is_atomic(), &format!("-s {}", self.size_bytes)),
            flag(self.iters > 0, &format!("-n {}", self.iters)),
            flag(self.duration.is_some(), &format!("-D {}", self.seconds())),
            flag(self.sizes == Sizes::Endless, "--run_infinitely"),
            flag(self.qps > 1, &format!("-q {}", self.qps)),
            flag(self.bidirectional, "-b"),
            flag(self.reversed, "--reversed"),
            flag(self.cm == CmUse::Control, "-z"),
            flag(self.cm == CmUse::ControlAndData, "-R"),
            self.mtu_bytes.map(|mtu| format!("-m {mtu}")),
            flag(self.in_gbits, "--report_gbits"),
        ];
        join(words.into_iter().flatten(), " ")
    }

    /// What the far end must run for a plan of `lat` or `bw`.
    pub fn for_plan(plan: &Plan) -> Result<Self> {
        Self::derive(plan).map_err(|error| error.with_kind(Kind::Usage))
    }

    fn derive(plan: &Plan) -> Result<Self> {
        let first = &plan.cases[0];
        let Params { traffic, run, path, .. } = &first.params;
        let is_lat = first.scenario == Scenario::Lat;
        require!(is_lat || first.scenario == Scenario::Bw, "--peer perftest is for lat and bw; leave it out");
        require!(plan.soak.is_none(), "perftest serves one run, and a soak is many; leave out --interval and its kin");
        require!(first.params.load.mix.is_empty(), "perftest runs one verb and size; run the parts of the mix alone");
        require!(
            plan.cases.iter().all(|case| case.params.load.background.is_none()),
            "perftest serves one stream; leave out --background"
        );
        require!(!run.reversed, "with --reversed only perftest would measure; start it as the client of the dialect");
        let but_for_size = |case: &Case| {
            let mut params = case.params.clone();
            params.traffic.size_bytes = 0;
            (case.scenario, params)
        };
        require!(
            plan.cases.iter().all(|case| but_for_size(case) == but_for_size(first)),
            "perftest serves one run, so only --size may be a list; run the other settings one after another"
        );
        let sizes = || plan.runs().into_iter().map(|run| plan.cases[run.case].params.traffic.size_bytes);
        let is_all = sizes().eq(all_sizes());
        let fits_the_mtu =
            first.size_is_default && !is_lat && [Transport::Ud, Transport::Srd].contains(&traffic.transport);
        let mut found = Self {
            is_lat,
            op: traffic.op,
            transport: traffic.transport,
            multicast: traffic.multicast,
            sizes: if is_all { Sizes::All } else { Sizes::One },
            size_bytes: sizes().max().unwrap_or(0),
            size_is_given: !is_all && !fits_the_mtu,
            iters: 0,
            duration: None,
            qps: traffic.qps,
            bidirectional: run.bidirectional,
            reversed: false,
            in_gbits: !is_lat,
            cm: if *path.rdma_cm { CmUse::ControlAndData } else { CmUse::Nothing },
            mtu_bytes: traffic.mtu_bytes,
        };
        let has_passive_server = found.is_passive(Role::Server);
        require!(
            has_passive_server || is_all || sizes().count() == 1,
            "perftest takes part in this case, and runs one size or all of 2..8M, once; choose one of those"
        );
        let warmup = first.params.warmup();
        match first.params.length() {
            Length::Count(count) if has_passive_server => found.iters = count.clamp(FEWEST_ITERS, MOST_ITERS),
            Length::Count(count) => {
                let Length::Count(warmup) = warmup else {
                    return Err(model::error::usage!(
                        "perftest counts the warm-up's messages too; give --warmup a count"
                    ));
                };
                found.iters = count.saturating_add(warmup.max(first.is_ping_pong().into())).max(FEWEST_ITERS);
                require!(found.iters <= MOST_ITERS, "perftest counts to {MOST_ITERS} at most; use --duration");
            }
            Length::Time(_) if is_all && has_passive_server => found.iters = FEWEST_ITERS,
            Length::Time(time) => {
                require!(!is_all, "perftest runs its sizes by count alone; give --iters");
                // It counts whole seconds, and this end keeps sending until they are up.
                let spare = Duration::from_millis(if matches!(warmup, Length::Count(1..)) { 1000 } else { 50 });
                found.duration = Some(Duration::from_secs((time + warmup.time() + spare).as_secs_f64().ceil() as u64));
            }
        }
        found.fit(plan, Role::Client).map(|_| found)
    }

    /// The plan as this end runs it. It refuses what perftest's protocol cannot carry.
    pub fn fit(&self, plan: &Plan, role: Role) -> Result<Plan> {
        self.check(&plan.cases[0]).map_err(|error| error.with_kind(Kind::Usage))?;
        let mut plan = plan.clone();
        if self.is_passive(role) {
            // The client tells it of the last size alone.
            plan.cases.drain(..plan.cases.len() - 1);
            plan.is_endless = false;
        }
        for case in &mut plan.cases {
            let is_ping_pong = case.is_ping_pong();
            // The far end has been told which it is.
            case.transport_is_default = false;
            let params = &mut case.params;
            if !params.path.rdma_cm.is_open() {
                params.path.rdma_cm = (self.cm == CmUse::ControlAndData && self.transport == Transport::Rc).into();
            }
            if is_ping_pong {
                params.memory.working_set_bytes = Some(0);
            }
            if let (Length::Count(count), true) = (params.length(), self.is_two_sided()) {
                // A ping-pong's first round trip includes perftest's setting up, or is not seen from its start.
                let count = count.min(self.iters - u64::from(is_ping_pong));
                params.set_length(Length::Count(count));
                params.set_warmup(Length::Count(self.iters - count));
            }
        }
        Ok(plan)
    }

    fn check(&self, case: &Case) -> Result<()> {
        let Params { traffic, run, memory, data_path, .. } = &case.params;
        let is_dialect = case.defaults == Defaults::Perftest;
        let verify = if is_dialect { "--data_validation" } else { "--verify" };
        require!(!run.verify, "perftest's protocol cannot carry {verify}; leave it out, or run rdmabench at both ends");
        require!(traffic.threads == 1, "perftest has one thread; leave out --threads");
        require!(traffic.size_bytes > 0, "perftest has no empty messages; raise --size");
        require!(self.iters == 0 || self.iters >= FEWEST_ITERS, "perftest needs -n {FEWEST_ITERS} or more");
        require!(
            self.duration.is_none_or(|time| time.subsec_nanos() == 0),
            "perftest counts -D in whole seconds; give it such a number"
        );
        require!(!self.is_lat || self.qps == 1, "perftest's latency programs have one queue pair; leave out -q");
        require!(
            !case.is_ping_pong() || traffic.depth == 1,
            "perftest answers one message at a time; leave out --depth"
        );
        require!(!(self.is_lat && self.bidirectional), "perftest's latency programs have no -b; leave it out");
        require!(
            self.sizes != Sizes::Endless || !self.bidirectional && !self.is_lat,
            "perftest's protocol carries no figures with --run_infinitely, so -b or a latency program cannot go with it"
        );
        require!(
            self.sizes != Sizes::All || self.duration.is_none(),
            "perftest runs the sizes of -a by count alone; leave out -D"
        );
        require!(
            !self.reversed || self.cm == CmUse::Nothing,
            "perftest cannot connect through rdma_cm with --reversed; leave out one of them"
        );
        require!(
            self.cm != CmUse::ControlAndData || [Transport::Rc, Transport::Ud].contains(&self.transport),
            "rdma_cm does not connect {}; use -z in place of -R",
            self.transport.to_string().to_uppercase()
        );
        require!(!case.params.path.spread_labels, "perftest takes no --flow-label spread; give one label");
        require!(
            !self.multicast || self.cm == CmUse::Nothing && self.qps == 1 && !self.bidirectional,
            "perftest's multicast has one queue pair, one direction and no rdma_cm; leave out -q, -b, -R and -z"
        );
        require!(
            self.cm != CmUse::ControlAndData || self.transport != Transport::Ud || data_path.api != Some(Api::Mlx5),
            "--api mlx5 cannot find a UD peer through rdma_cm; use --api wr"
        );
        require!(
            !case.params.scatters(),
            "perftest has one region, and takes it in order; leave out --access and --regions"
        );
        let most = if case.is_ping_pong() { 0 } else { u64::from(CYCLE_BYTES) * u64::from(self.qps) };
        require!(
            memory.working_set_bytes.is_none_or(|bytes| bytes <= most),
            "perftest has too little memory for this --working-set; leave it out"
        );
        Ok(())
    }
}
