//! perftest's eight programs, by name.

use std::fmt;

use model::hardware::Opcode;
use model::plan::Scenario;
use model::plan::values::parse_name;
use model::units::Parsed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Program {
    /// Without an immediate value, and fetch-and-add for the atomics.
    pub op: Opcode,
    pub scenario: Scenario,
}

impl Program {
    pub fn all() -> Vec<Self> {
        let of_op = |op| [Scenario::Bw, Scenario::Lat].map(|scenario| Self { op, scenario });
        [Opcode::Send, Opcode::Write, Opcode::Read, Opcode::FetchAdd].into_iter().flat_map(of_op).collect()
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        parse_name(text, "perftest program", &Self::all())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.op.is_atomic() { "atomic".into() } else { self.op.to_string() };
        write!(f, "ib_{verb}_{}", self.scenario)
    }
}
