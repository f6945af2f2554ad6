//! Whole cases over what the structure allows but no option asks for: an end with several ports, and
//! memory that the CPU cannot address.

use std::time::Duration;

use super::link::{EndConfig, Link};
use super::port_choice::ChosenPorts;
use crate::control::messages::{Request, RunRequest};
use crate::control::{FramedSocket, PendingClient, handshake};
use crate::device::PortSelection;
use crate::device::{Endpoint, Opcode};
use crate::error::Result;
use crate::plan::{Case, Params, Role, Scenario};
use crate::report::Outcome;
use crate::scenario::ServerLimits;
use crate::testing::rerun_under;
use crate::units::Length;

const TIMEOUT: Duration = Duration::from_secs(20);
const VERBS: [Opcode; 5] = [Opcode::Send, Opcode::Read, Opcode::Write, Opcode::WriteImm, Opcode::FetchAdd];

fn endpoint(device: &str) -> Endpoint {
    PortSelection { device: Some(device.into()), ..Default::default() }.candidates(None).unwrap().remove(0)
}

fn case(scenario: Scenario, op: Opcode) -> Case {
    let mut params = Params::default();
    params.traffic.op = op;
    params.traffic.depth = 4;
    params.run.verify = true;
    params.set_length(Length::Count(50));
    Case::new(scenario, params)
}

/// Both ends open the same devices.
fn run(devices: &[&str], case: &Case) -> Result<Outcome> {
    let link = |role, control| {
        let config = EndConfig {
            selection: PortSelection::default(),
            listed_cpus: None,
            limits: ServerLimits::NONE,
            store: None,
            gate: None,
            is_local: true,
        };
        let ports = devices.iter().map(|device| endpoint(device)).collect();
        Link::introduce(role, vec![control], ChosenPorts { ports, ..Default::default() }, config)
    };
    let (near, far) = FramedSocket::pair()?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let server = link(Role::Server, PendingClient::receive(far, None, TIMEOUT, TIMEOUT)?.admit()?)?;
            let Request::Run(request) = server.end.control().receive()? else { unreachable!() };
            server.run(&request.case, Ok(()))
        });
        let client = link(Role::Client, handshake(near, None, TIMEOUT)?.unwrap())?;
        let mut case = client.resolve(case)?.case;
        client.end.place_client(&mut case)?;
        let request = RunRequest { case: case.clone(), unknown_keys: Vec::new() };
        client.end.control().send(&Request::Run(Box::new(request)))?;
        client.run(&case, Ok(()))
    })
}

#[test]
fn an_end_runs_a_case_on_each_of_its_ports() {
    rerun_under("modelcard", || {
        for op in VERBS {
            let outcome = run(&["mlx5_0", "mlx5_1"], &case(Scenario::Bw, op)).unwrap();
            assert_eq!((outcome.verified, outcome.flow.messages), (Some(true), Some(100)));
            let devices: Vec<_> = outcome.details.threads.iter().map(|thread| thread.device.as_deref()).collect();
            assert_eq!(devices, [Some("mlx5_0"), Some("mlx5_1")]);
        }
    });
}

fn runs_without_a_host_view(device: &str) {
    for (scenario, op) in [Scenario::Bw, Scenario::Lat].into_iter().flat_map(|scenario| VERBS.map(|op| (scenario, op)))
    {
        let mut case = case(scenario, op);
        case.params.memory.dmabuf_stand_in = true;
        let outcome = run(&[device], &case);
        if (scenario, op) == (Scenario::Lat, Opcode::Write) {
            assert!(outcome.unwrap_err().to_string().contains("needs memory that the CPU can address"));
        } else {
            assert_eq!(outcome.unwrap().verified, Some(true), "{scenario} {op}");
        }
    }
}

#[test]
fn memory_needs_no_host_view_on_shm() {
    runs_without_a_host_view("shm");
}

#[test]
fn memory_needs_no_host_view_on_the_model_card() {
    rerun_under("modelcard", || runs_without_a_host_view("mlx5_0"));
}
