//! One deliberate fault, to show that a data check can fail.

use std::sync::atomic::{AtomicU64, Ordering};

use model::error::{Result, usage};
use model::hardware::Opcode;

const VARIABLE: &str = "RDMABENCH_SHM_FAULT";

#[derive(Clone, Copy, PartialEq)]
pub enum Damage {
    /// One bit arrives wrong.
    Corrupt,
    /// The request completes, but no bytes move.
    Drop,
}

pub struct InjectedFault {
    damage: Damage,
    op: Opcode,
    nth: u64,
    seen: AtomicU64,
}

impl InjectedFault {
    pub fn from_environment() -> Result<Option<Self>> {
        let Ok(text) = std::env::var(VARIABLE) else { return Ok(None) };
        let parse = || {
            let [damage, op, nth] = text.split(':').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                damage: [("corrupt", Damage::Corrupt), ("drop", Damage::Drop)]
                    .iter()
                    .find(|known| known.0 == damage)?
                    .1,
                op: Opcode::ALL.into_iter().find(|known| known.to_string() == op)?,
                nth: nth.parse().ok()?,
                seen: AtomicU64::new(0),
            })
        };
        parse()
            .map(Some)
            .ok_or_else(|| usage!("{VARIABLE} is {text:?}; write corrupt:OP:N or drop:OP:N, as in drop:write:3"))
    }

    pub fn damage_to(&self, op: Opcode) -> Option<Damage> {
        (op == self.op && self.seen.fetch_add(1, Ordering::Relaxed) + 1 == self.nth).then_some(self.damage)
    }
}
