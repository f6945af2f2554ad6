//! The rails of a run, a plain mesh and `mesh accept` all name the same port.

use std::time::Duration;

use model::plan::acceptance::{Acceptance, Check};
use model::plan::{Case, Params, Pattern, Scenario};
use model::report::mesh::Mesh;
use model::report::{FindingCode, Outcome, Rail, Report, Severity};

use super::*;
use crate::acceptance::Reading;
use crate::fabric::{FabricPort, Strategy, Survey};
use crate::samples::{report_of, run_at};
use crate::suspects::FlowMatrix;

const PORTS: u32 = 6;
const SLOW_PORT: u32 = 4;

struct Hardware {
    slow_gbits: f64,
    is_software: bool,
}

impl Hardware {
    fn run_between(&self, ends: [u32; 2]) -> Outcome {
        let mut run = run_at(if ends.contains(&SLOW_PORT) { self.slow_gbits } else { 100.0 });
        if self.is_software {
            run.details.line_gbits_per_sec = None;
        }
        run
    }

    fn named_among_rails(&self) -> Vec<u32> {
        let rail = |port: u32| Rail::of([port.to_string(), port.to_string()], self.run_between([port; 2]));
        let mut run = Outcome { rails: (0..PORTS).map(rail).collect(), ..run_at(600.0) };
        crate::find_lagging(&mut run);
        warned_of(&report_of(vec![run])).map(|place| place.device.unwrap().parse().unwrap()).collect()
    }

    fn named_in_a_mesh(&self) -> Vec<u32> {
        let (pattern, case) = (Pattern::Pairs, Case::new(Scenario::Bw, Params::default()));
        let tolerance = Tolerance { given: None, is_software: self.is_software };
        let mut matrix = FlowMatrix::new(PORTS, &case, tolerance);
        for (from, to) in (0..pattern.steps(PORTS)).flat_map(|step| pattern.step(PORTS, step)) {
            matrix.add((from, to), &self.run_between([from, to]));
        }
        let mut mesh =
            Mesh { pattern, ranks: PORTS, tolerance: 0.0, omitted_results: 0, lost_ranks: vec![], cases: vec![] };
        mesh.cases.push(matrix.summary(0, &case, &mesh));
        warned_of(&Report { mesh: Some(mesh), ..report_of(Vec::new()) }).map(|place| place.rank.unwrap()).collect()
    }

    fn named_by_mesh_accept(&self) -> Vec<u32> {
        let port = |rank: u32| FabricPort {
            rank,
            host: model::report::Place { hostname: Some(format!("n{rank}")), rank: Some(rank), ..Default::default() },
            card: Default::default(),
            rail: 0,
            name: "p".into(),
            facts: Some(DeviceFacts { software: self.is_software, ..DeviceFacts::default() }),
            fault: None,
        };
        let strategy = Strategy { tolerance: None, is_thorough: false, seed: 1 };
        let mut survey = Survey::new((0..PORTS).map(port).collect(), None, strategy);
        while let Some(step) = survey.next_step() {
            let gbits = step.flows.iter().map(|ends| self.run_between(ends.map(|port| port as u32)).flow.gbits_per_sec);
            survey.record(&step, gbits.map(|gbits| Some(Reading { gbits, ..Reading::default() })).collect());
        }
        let verdict = survey.verdict(&Acceptance::new(Duration::from_secs(1), vec![Check::Pcie]), &[], Vec::new());
        assert!(verdict.findings.iter().all(|finding| finding.code == FindingCode::Slow && finding.fails()));
        verdict.findings.iter().map(|finding| finding.place.rank.unwrap()).collect()
    }
}

/// Outside `mesh accept`, slowness does not change the exit status.
fn warned_of(report: &Report) -> impl Iterator<Item = model::report::Place> + use<> {
    let findings = crate::findings(report);
    assert!(crate::limits::verdict(report).is_ok());
    assert!(findings.iter().all(|finding| (finding.code, finding.severity) == (FindingCode::Slow, Severity::Warn)));
    findings.into_iter().map(|finding| finding.place)
}

#[test]
fn a_slow_port_gets_the_same_answer_everywhere() {
    for (slow_gbits, is_software, is_named) in
        [(95.0, false, false), (91.0, false, true), (85.0, false, true), (85.0, true, false), (70.0, true, true)]
    {
        let hardware = Hardware { slow_gbits, is_software };
        let named = [hardware.named_among_rails(), hardware.named_in_a_mesh(), hardware.named_by_mesh_accept()];
        let expected = if is_named { vec![SLOW_PORT] } else { Vec::new() };
        assert!(named.iter().all(|named| *named == expected), "{slow_gbits}, {is_software}: {named:?}");
    }
}
