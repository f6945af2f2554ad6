//! The verbs and the transports.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Op")]
pub enum Opcode {
    Send,
    Read,
    Write,
    WriteImm,
    SendImm,
    FetchAdd,
    CmpSwap,
}

impl Opcode {
    pub const ALL: [Self; 7] =
        [Self::Send, Self::Read, Self::Write, Self::WriteImm, Self::SendImm, Self::FetchAdd, Self::CmpSwap];

    #[inline]
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendImm)
    }

    #[inline]
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteImm)
    }

    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CmpSwap)
    }

    /// The data comes back to the requester, so its completion is already a round trip.
    #[inline]
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    #[inline]
    pub fn has_immediate(self) -> bool {
        matches!(self, Self::WriteImm | Self::SendImm)
    }

    #[inline]
    pub fn consumes_receive(self) -> bool {
        self.is_send() || self == Self::WriteImm
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Rc,
    Uc,
    Ud,
    Xrc,
    Dc,
    Srd,
}

impl Transport {
    pub const ALL: [Self; 6] = [Self::Rc, Self::Uc, Self::Ud, Self::Xrc, Self::Dc, Self::Srd];
    /// Those of `shm` and of `--api mlx5`.
    pub const CLASSIC: [Self; 3] = [Self::Rc, Self::Uc, Self::Ud];

    pub fn carries(self, op: Opcode) -> bool {
        match self {
            Self::Rc | Self::Xrc | Self::Dc => true,
            Self::Uc => !op.fetches(),
            Self::Ud => op.is_send(),
            Self::Srd => !op.is_atomic(),
        }
    }

    pub fn verbs(self) -> Vec<Opcode> {
        Opcode::ALL.into_iter().filter(|op| self.carries(*op)).collect()
    }

    pub fn is_reliable(self) -> bool {
        !matches!(self, Self::Uc | Self::Ud)
    }

    /// What a case runs on unless it is told otherwise.
    pub fn usual(is_efa: bool) -> Self {
        if is_efa { Self::Srd } else { Self::Rc }
    }

    /// One queue pair only sends. Another only answers, and takes its receives from a shared queue.
    pub fn has_target_qps(self) -> bool {
        matches!(self, Self::Xrc | Self::Dc)
    }

    /// Each request says where it goes.
    #[inline]
    pub fn addresses_each(self) -> bool {
        !matches!(self, Self::Rc | Self::Uc)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
