//! `--require`: what every host was ordered with.

use super::MTUS;
use crate::error::{Result, usage};
use crate::units::{Parsed, Rate, join, parse_rate, parse_size};

const KEYS: &str = "rails, rate, mtu, gpus and firmware";
const MOST_OF_A_HOST: u32 = 128;
const LONGEST_VERSION: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Requirement {
    Rails(u32),
    Gbits(f64),
    Mtu(u32),
    Gpus(u32),
    Firmware(String),
}

/// What is not given is taken from the hosts' peers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Required {
    pub rails: Option<u32>,
    pub gbits: Option<f64>,
    pub mtu_bytes: Option<u32>,
    pub gpus: Option<u32>,
    pub firmware: Option<String>,
}

fn count(text: &str, least: u32) -> Parsed<u32> {
    let count = text.parse().ok().filter(|count| (least..=MOST_OF_A_HOST).contains(count));
    count.ok_or_else(|| format!("give a whole number from {least} to {MOST_OF_A_HOST}"))
}

/// A port's rate is in gigabits, as its data sheet has it.
fn gbits(text: &str) -> Parsed<f64> {
    let gbits = match (text.trim_end_matches(['G', 'g']).trim().parse(), parse_rate(text)) {
        (Ok(gbits), _) => gbits,
        (_, Ok(Rate::Bits(bits))) => bits / 1e9,
        _ => 0.0,
    };
    if (1.0..=1e4).contains(&gbits) { Ok(gbits) } else { Err("give a port's rate, as 400, 400G or 400Gbit/s".into()) }
}

fn mtu(text: &str) -> Parsed<u32> {
    let known = MTUS.into_iter().find(|mtu| parse_size(text) == Ok(u64::from(*mtu)));
    known.ok_or_else(|| format!("RDMA's MTU is one of {}; jumbo frames of 9000 bytes give 4096", join(MTUS, ", ")))
}

impl Requirement {
    pub fn parse(text: &str) -> Parsed<Self> {
        let (key, value) = text.split_once('=').ok_or_else(|| format!("write KEY=VALUE; the keys are {KEYS}"))?;
        let value = value.trim();
        match key.trim().to_lowercase().as_str() {
            "rails" => count(value, 1).map(Self::Rails),
            "rate" => gbits(value).map(Self::Gbits),
            "mtu" => mtu(value).map(Self::Mtu),
            "gpus" => count(value, 0).map(Self::Gpus),
            "firmware" if (1..=LONGEST_VERSION).contains(&value.len()) => Ok(Self::Firmware(value.into())),
            "firmware" => {
                Err(format!("give the version as `rdmabench devices` shows it, in at most {LONGEST_VERSION} bytes"))
            }
            _ => Err(format!("the keys are {KEYS}")),
        }
    }
}

fn set_once<T: Clone + PartialEq>(known: &mut Option<T>, value: &T, key: &str) -> Result<()> {
    if known.get_or_insert(value.clone()) != value {
        return Err(usage!("--require has two values for {key}; give one"));
    }
    Ok(())
}

impl Required {
    pub fn of(requirements: &[Requirement]) -> Result<Self> {
        let mut all = Self::default();
        for requirement in requirements {
            match requirement {
                Requirement::Rails(rails) => set_once(&mut all.rails, rails, "rails"),
                Requirement::Gbits(gbits) => set_once(&mut all.gbits, gbits, "rate"),
                Requirement::Mtu(bytes) => set_once(&mut all.mtu_bytes, bytes, "mtu"),
                Requirement::Gpus(gpus) => set_once(&mut all.gpus, gpus, "gpus"),
                Requirement::Firmware(version) => set_once(&mut all.firmware, version, "firmware"),
            }?;
        }
        Ok(all)
    }

    /// Empty where nothing is required.
    pub fn in_words(&self) -> String {
        let parts = [
            self.rails.map(|rails| format!("rails={rails}")),
            self.gbits.map(|gbits| format!("rate={gbits}")),
            self.mtu_bytes.map(|bytes| format!("mtu={bytes}")),
            self.gpus.map(|gpus| format!("gpus={gpus}")),
            self.firmware.as_ref().map(|version| format!("firmware={version}")),
        ];
        join(parts.into_iter().flatten(), ", ")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_spelling_is_read_and_nothing_is_guessed() {
        for text in ["rate=400", "Rate = 400G", "rate=400Gbit/s", "rate=400 Gb/s"] {
            assert_eq!(Requirement::parse(text), Ok(Requirement::Gbits(400.0)), "{text}");
        }
        assert_eq!(Requirement::parse("mtu=4K"), Ok(Requirement::Mtu(4096)));
        for text in ["rate", "rate=NaN", "rate=400M", "mtu=9000", "rails=0", "gpus=-1", "firmware=", "speed=1"] {
            assert!(Requirement::parse(text).is_err(), "{text}");
        }
        assert!(Required::of(&[Requirement::Rails(8), Requirement::Rails(4)]).is_err());
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn what_is_read_is_printed_so_as_to_be_read_again(text in "(rails|rate|mtu|gpus|firmware)=[0-9.GK ]{0,5}") {
            if let Ok(requirement) = Requirement::parse(&text) {
                let printed = Required::of(std::slice::from_ref(&requirement)).unwrap().in_words();
                prop_assert_eq!(Requirement::parse(&printed), Ok(requirement));
            }
        }
    }
}
