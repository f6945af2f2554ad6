//! The opening of a perftest run: versions, page sizes, the MTU and, from version 6.28, the flags.

use model::error::{Result, failed, require, usage};
use model::hardware::{CACHE_LINE, Opcode, Port, Transport};
use model::plan::MTUS;
use model::units::join;

use super::messages::{Version, big_endian};
use super::shared_run::{CYCLE_BYTES, CmUse, PerftestRun, Sizes};
use super::wire::Wire;

/// Above any page size, and so a bound on what a peer can make this end allocate.
const MOST_CYCLE_BYTES: u64 = 2 << 20;
/// The settings, and then an `ibv_device_attr`.
const SETTINGS_LEN: usize = 312;
/// What a perftest that was built with libmlx5 adds, as every distribution's is.
const MLX5_LEN: usize = 8;
/// `max_qp_rd_atom`, in the sender's byte order.
const MOST_READS_AT: usize = 80 + 144;

#[derive(Clone, Copy, Debug)]
pub struct Agreement {
    /// Each queue pair's small messages cycle through this much of its peer's memory.
    pub cycle_bytes: usize,
    pub peer_mtu_bytes: u32,
}

struct Setting {
    flag: &'static str,
    at: std::ops::Range<usize>,
    value: u64,
    /// What each value stands for, where it is no plain number.
    names: &'static [&'static str],
}

fn settings(run: &PerftestRun, size_bytes: u64) -> Vec<Setting> {
    const SWITCH: &[&str] = &["off", "on"];
    let word = |flag, at: usize, value: u64, names| Setting { flag, at: at..at + 4, value, names };
    let long = |flag, at: usize, value| Setting { flag, at: at..at + 8, value, names: &[] };
    let sizes = [Sizes::One, Sizes::All, Sizes::Endless].iter().position(|sizes| *sizes == run.sizes);
    let transport = match run.transport {
        Transport::Rc => 0,
        Transport::Uc => 1,
        Transport::Ud => 2,
        Transport::Xrc => 4,
        Transport::Dc => 5,
        Transport::Srd => 6,
    };
    // It counts those that send and those that are sent to.
    let has_both_halves = run.transport.has_target_qps() && (run.bidirectional || run.is_lat);
    let verbs = [Opcode::Send, Opcode::SendImm, Opcode::Write, Opcode::WriteImm, Opcode::Read];
    let verb = verbs.iter().position(|op| *op == run.op).unwrap_or(verbs.len());
    vec![
        word("-a or --run_infinitely", 0, sizes.unwrap_or(0) as u64, &["neither", "-a", "--run_infinitely"]),
        word("-c", 4, transport, &["RC", "UC", "UD", "raw Ethernet", "XRC", "DC", "SRD"]),
        word("the verb", 8, verb as u64, &["send", "send with imm", "write", "write with imm", "read", "atomic"]),
        word("the program", 12, (!run.is_lat).into(), &["lat", "bw"]),
        word("-A", 16, (run.op == Opcode::FetchAdd).into(), &["CMP_AND_SWAP", "FETCH_AND_ADD"]),
        word("the length", 20, run.is_timed().into(), &["by -n", "by -D"]),
        word("--report_gbits", 24, (!run.in_gbits).into(), &["on", "off"]),
        long("-s", 32, size_bytes),
        long("-n", 40, run.iters),
        word("--aes_xts", 48, 0, SWITCH),
        word("-q", 52, u64::from(run.qps) << u8::from(has_both_halves), &[]),
        word("-D", 56, run.seconds(), &[]),
        word("-R or -z", 60, (run.cm != CmUse::Nothing).into(), SWITCH),
        word("--no_enhanced_reorder", 68, 0, SWITCH),
        word("--sig_offload", 72, 0, SWITCH),
        word("--data_validation", 76, 0, SWITCH),
    ]
}

fn encode(settings: &[Setting], most_reads: u32) -> Vec<u8> {
    let mut bytes = vec![0; SETTINGS_LEN + MLX5_LEN];
    for Setting { at, value, .. } in settings {
        bytes[at.clone()].copy_from_slice(&value.to_be_bytes()[8 - at.len()..]);
    }
    bytes[MOST_READS_AT..][..4].copy_from_slice(&most_reads.to_ne_bytes());
    bytes
}

fn differences(settings: &[Setting], theirs: &[u8]) -> Vec<String> {
    let differs = |setting: &Setting| {
        let name = |value: u64| setting.names.get(value as usize).map_or(value.to_string(), |name| (*name).into());
        let found = big_endian(&theirs[setting.at.clone()]);
        (found != setting.value)
            .then(|| format!("{} is {} here and {} there", setting.flag, name(setting.value), name(found)))
    };
    settings.iter().filter_map(differs).collect()
}

/// `port` is this end's, and open.
pub fn agree(wire: &mut Wire, run: &PerftestRun, port: &Port) -> Result<Agreement> {
    let version = wire.version;
    if version < Version::OLDEST {
        return Err(failed!(
            "the peer is perftest {version}, and the oldest that works is {}; update it",
            Version::OLDEST
        ));
    }
    let mut larger = |own: u32| wire.exchange(&own.to_be_bytes()).map(|theirs| big_endian(&theirs).max(own.into()));
    let (cycle_bytes, line_bytes) = (larger(CYCLE_BYTES)?, larger(CACHE_LINE as u32)?);
    if cycle_bytes > MOST_CYCLE_BYTES || line_bytes > cycle_bytes {
        return Err(failed!("perftest claims pages of {cycle_bytes} bytes and cache lines of {line_bytes}"));
    }
    let own_mtu = run.mtu_bytes.unwrap_or(u32::MAX).min(port.mtu_bytes);
    let digit = b'1' + MTUS.iter().position(|mtu| *mtu == own_mtu).unwrap_or(0) as u8;
    let theirs = wire.exchange(&[digit, 0])?;
    let peer_mtu_bytes =
        *MTUS.get(usize::from(theirs[0].wrapping_sub(b'1'))).ok_or_else(|| failed!("perftest sent no MTU"))?;
    let mtu = u64::from(own_mtu.min(peer_mtu_bytes));
    let largest = match run.transport {
        Transport::Ud => mtu,
        Transport::Srd => port.limits.largest_message(run.op),
        _ => u64::MAX,
    };
    let size_bytes = run.size_bytes.min(largest);
    // On SRD the case itself is refused, with more to say.
    require!(
        size_bytes == run.size_bytes || !run.size_is_given || run.transport == Transport::Srd,
        "a UD message is one packet, so -s {} cannot be above the MTU of {mtu}",
        run.size_bytes
    );
    if version >= Version::FIRST_TO_NEGOTIATE {
        let mut settings = settings(run, size_bytes);
        let theirs = wire.exchange_at_least(&encode(&settings, port.limits.max_outstanding_reads), SETTINGS_LEN)?;
        // Version 6.28 has padding there.
        settings.truncate(settings.len() - usize::from(version < Version::NEWEST));
        let differences = differences(&settings, &theirs);
        if !differences.is_empty() {
            return Err(usage!(
                "the flags of perftest {version} differ from this end's: {}. Start both as `{}`",
                join(differences, "; "),
                run.command()
            ));
        }
    }
    Ok(Agreement { cycle_bytes: cycle_bytes as usize, peer_mtu_bytes })
}
