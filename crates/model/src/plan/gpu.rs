//! The rules for `--gpu`, `--server-gpu` and `--gpu-registration`.

use serde::{Deserialize, Serialize};

use super::{Case, Defaults, Params, Resolved, Role};
use crate::error::{Result, require};
use crate::hardware::{GpuChoice, GpuDriver, GpuRegistration, Opcode, Port, WhichGpu};
use crate::words::Term;

/// The GPU that a server was itself told to use, as perftest's are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ServerGpu {
    pub gpu: GpuChoice,
    pub registration: GpuRegistration,
}

impl Params {
    /// `None` for host memory.
    pub fn gpu_of(&self, role: Role) -> Option<(GpuDriver, WhichGpu)> {
        match role {
            Role::Client => self.gpu.gpu?.0,
            Role::Server => self.gpu.server_gpu.or(self.gpu.gpu)?.0,
        }
    }

    pub fn gpu_registration_of(&self, role: Role) -> Option<GpuRegistration> {
        match role {
            Role::Client => self.gpu.gpu_registration,
            Role::Server => self.gpu.server_gpu_registration.or(self.gpu.gpu_registration),
        }
    }

    fn ends_with_a_gpu(&self) -> usize {
        Role::BOTH.into_iter().filter(|role| self.gpu_of(*role).is_some()).count()
    }
}

impl Case {
    pub(super) fn posts_from_a_gpu(&self) -> bool {
        let run = &self.params.run;
        let posts = |role: Role| run.bidirectional || self.is_ping_pong() || (role == Role::Client) != run.reversed;
        Role::BOTH.into_iter().any(|role| posts(role) && self.params.gpu_of(role).is_some())
    }

    pub fn take_server_gpu(&mut self, own: ServerGpu) -> Result<()> {
        let params = &mut self.params.gpu;
        let asked = if self.defaults == Defaults::Perftest { None } else { params.server_gpu.or(params.gpu) };
        let way = if asked.is_some() { params.server_gpu_registration.or(params.gpu_registration) } else { None };
        require!(
            asked.is_none_or(|asked| asked == own.gpu) && way.is_none_or(|way| way == own.registration),
            "the server was started for {} by {}; ask for the same with --server-gpu, or restart it",
            own.gpu,
            own.registration
        );
        params.server_gpu = Some(own.gpu);
        let registration = *params.gpu_registration.get_or_insert(own.registration);
        params.server_gpu_registration = Some(own.registration).filter(|way| *way != registration);
        Ok(())
    }
}

/// Refuses what needs the CPU to touch the messages' memory.
pub(super) fn check(case: &Case) -> Result<()> {
    let Params { traffic, memory, .. } = &case.params;
    if case.params.ends_with_a_gpu() == 0 {
        return Ok(());
    }
    require!(!case.scenario.is_workload(), "a workload runs in host memory; leave out --gpu");
    require!(
        traffic.inline_bytes.unwrap_or(0) == 0 || !case.params.can_inline() || !case.posts_from_a_gpu(),
        [Term::Inline, " has the CPU copy each message, and the CPU cannot touch GPU memory; leave it out"]
    );
    require!(
        !case.is_ping_pong() || traffic.op != Opcode::Write,
        [Term::LatWrite, " has the CPU poll the buffer, and the CPU cannot touch GPU memory; use ", Term::LatWriteImm]
    );
    require!(
        !case.is_ping_pong() || traffic.transport.is_reliable(),
        "a ping-pong on uc or ud has the CPU mark each message, and the CPU cannot touch GPU memory; use -c rc"
    );
    require!(
        case.params.ends_with_a_gpu() < 2 || !(memory.hugepages || memory.odp),
        [Term::Hugepages, " and --odp are for host memory, and both ends use a GPU's; leave them out"]
    );
    Ok(())
}

pub(super) fn choose(resolved: &mut Resolved) {
    let params = &mut resolved.case.params;
    [params.gpu.gpu, params.gpu.server_gpu] = Role::BOTH.map(|role| Some(GpuChoice(params.gpu_of(role))));
    if params.ends_with_a_gpu() == 0 && params.gpu.gpu_registration.take().is_some() {
        resolved.idle_options.push(Term::GpuRegistration);
    }
}

/// `owner` names the port.
pub(super) fn check_port(params: &Params, role: Role, port: &Port, owner: &str) -> Result<()> {
    require!(
        params.gpu_of(role).is_none() || !(port.software || port.is_simulated()),
        [
            "{owner} moves data with the CPU, which cannot touch GPU memory; choose an RDMA card with -d, ",
            "or ",
            Term::TurnOffGpu
        ]
    );
    Ok(())
}
