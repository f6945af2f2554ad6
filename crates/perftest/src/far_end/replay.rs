//! Playing one end against messages that were recorded, or made up by a fuzzer.

use std::time::Duration;

use model::error::Result;
use model::hardware::shm;
use model::plan::Role;

use super::messages::{BandwidthRow, Keys};
use super::negotiation::agree;
use super::shared_run::PerftestRun;
use super::wire::{Medium, Wire};

pub struct Replay {
    pub sent: Vec<Vec<u8>>,
    pub keys: Vec<Keys>,
    pub rows: Vec<BandwidthRow>,
}

/// Runs the opening, and then takes each of the peer's messages for what its length says.
pub fn replay(run: &PerftestRun, role: Role, theirs: Vec<Vec<u8>>) -> Result<Replay> {
    let medium = Medium::Recorded(theirs.into(), Vec::new());
    let mut wire = Wire::new(medium, role, Duration::from_secs(1), [None; 2]).exchange_versions()?;
    agree(&mut wire, run, &shm::port())?;
    let (mut keys, mut rows) = (Vec::new(), Vec::new());
    while let Medium::Recorded(theirs, sent) = &mut wire.medium {
        match theirs.front().map(Vec::len) {
            None => return Ok(Replay { sent: std::mem::take(sent), keys, rows }),
            Some(8) => rows.push(wire.exchange_rows(BandwidthRow::default(), &mut || Ok(Duration::ZERO))?),
            Some(_) => keys.push(wire.exchange_keys(Keys::default(), None)?),
        }
    }
    Ok(Replay { sent: Vec::new(), keys, rows })
}

#[cfg(test)]
mod tests {
    use super::replay;
    use super::*;
    use crate::shared_flags;
    use model::plan::Role;

    /// Each run's command, and its messages by the client and by the server.
    fn recorded() -> Vec<(&'static str, [Vec<Vec<u8>>; 2])> {
        let bytes = |text: &str| {
            (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
        };
        let runs = include_str!("../../../../tests/fixtures/perftest-6.29-exchanges.txt").split("\n\n").skip(1);
        let of_end = |run: &str, mark| run.lines().filter_map(|line| line.strip_prefix(mark)).map(bytes).collect();
        runs.map(|run| (run.lines().next().unwrap(), [of_end(run, "> "), of_end(run, "< ")])).collect()
    }

    #[test]
    fn each_end_says_what_version_6_29_said() {
        assert_eq!(recorded().len(), 8);
        for (command, [client, server]) in recorded() {
            let run = shared_flags(command);
            for (role, own, theirs) in [(Role::Client, &client, &server), (Role::Server, &server, &client)] {
                let Replay { sent, keys, rows } = replay(&run, role, theirs.clone()).unwrap();
                assert_eq!((&sent[0][..5], &sent[1..4]), (&own[0][..5], &own[1..4]), "{command}");
                // The device's attributes follow the flags.
                assert_eq!((sent[4].len(), &sent[4][..80]), (own[4].len(), &own[4][..80]), "{command}");
                let texts = theirs[5..].iter().filter(|message| message.len() > 8);
                assert!(keys.len() >= 4 && keys.iter().map(|keys| keys.to_text()).eq(texts.cloned()), "{command}");
                if role == Role::Server && !run.is_lat {
                    assert_eq!(
                        (rows[0].messages, rows[0].check().unwrap().1),
                        (run.iters * u64::from(run.qps), run.in_gbits)
                    );
                }
            }
        }
    }

    #[test]
    fn each_flag_that_differs_is_named_with_both_values() {
        let [client, _] = recorded().remove(0).1;
        for (command, said) in [
            ("ib_write_bw -s 64", "-s is 64 here and 65536 there"),
            ("ib_write_bw -q 2 -n 7", "-n is 7 here and 5000 there; -q is 2 here and 1 there"),
            ("ib_read_bw -n 5000", "the verb is read here and write there"),
            ("ib_write_bw -c UC --report_gbits", "-c is UC here and RC there; --report_gbits is on here and off there"),
        ] {
            let error = replay(&shared_flags(command), Role::Server, client.clone()).err().unwrap().to_string();
            assert!(error.contains(said) && error.contains("Start both as"), "{error}");
        }
    }

    #[test]
    fn older_versions_skip_the_negotiation_and_the_oldest_are_refused() {
        let [mut client, _] = recorded().remove(0).1;
        client.remove(4);
        let as_version = |version: &str| {
            let mut theirs = client.clone();
            theirs[0][..4].copy_from_slice(version.as_bytes());
            replay(&shared_flags("ib_write_bw"), Role::Server, theirs)
        };
        assert!(
            ["5.70", "6.27"]
                .into_iter()
                .all(|version| as_version(version).unwrap().sent[0].starts_with(version.as_bytes()))
        );
        assert!(as_version("5.60").err().unwrap().to_string().contains("the oldest that works is 5.70"));
    }
}
