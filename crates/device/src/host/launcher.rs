//! What srun, mpirun and Kubernetes tell each process, through its environment.

use model::plan::hostlist;

/// The variables of a rank, of the number of ranks, and of a rank's place on its host. MPI comes
/// first, since mpirun within a Slurm job inherits Slurm's too.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

const SLURM: [&str; 3] = LAUNCHERS[3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Membership {
    pub rank: u32,
    pub ranks: u32,
    pub place_on_host: Option<u32>,
}

/// Only the launcher that gave the rank is believed. Under mpirun, Slurm's variables describe the step
/// that started mpirun's daemons.
pub struct Launcher<V>(V);

pub fn of_this_process() -> Launcher<impl Fn(&str) -> Option<String>> {
    Launcher(|variable: &str| std::env::var(variable).ok())
}

impl<V: Fn(&str) -> Option<String>> Launcher<V> {
    fn number(&self, variable: &str) -> Option<u32> {
        self.0(variable)?.trim().parse().ok()
    }

    fn told_by(&self, variables: [&str; 3]) -> Option<Membership> {
        let [rank, mut ranks, place_on_host] = variables.map(|variable| self.number(variable));
        if ranks.is_none() && variables == SLURM {
            ranks = self.number("SLURM_NTASKS");
        }
        Some(Membership { rank: rank?, ranks: ranks?, place_on_host })
    }

    /// Also says whether the launcher is srun, whose PMI plugins repeat its rank and size.
    fn find(&self) -> Option<(Membership, bool)> {
        let slurm = self.told_by(SLURM);
        let is_step = self.number(SLURM[1]).is_some();
        let repeats_srun = |told: &Membership| {
            is_step && slurm.is_some_and(|slurm| *told == Membership { place_on_host: None, ..slurm })
        };
        let mpi = LAUNCHERS[..3].iter().find_map(|variables| self.told_by(*variables));
        mpi.filter(|told| !repeats_srun(told)).map(|told| (told, false)).or(slurm.map(|told| (told, true)))
    }

    pub fn membership(&self) -> Option<Membership> {
        self.find().map(|(membership, _)| membership)
    }

    /// A pod's rank in an Indexed Job, which does not tell how many there are.
    pub fn completion_index(&self) -> Option<u32> {
        self.number("JOB_COMPLETION_INDEX")
    }

    /// Where rank 0 starts in a Slurm job.
    pub fn first_node(&self) -> Option<String> {
        hostlist::expand(self.node_list()?.trim()).ok()?.into_iter().next()
    }

    /// In a Slurm job: the step's nodes under srun, and the job's under mpirun.
    pub fn node_list(&self) -> Option<String> {
        let is_mpirun = self.find().is_some_and(|(_, is_srun)| !is_srun);
        if !is_mpirun && let Some(of_step) = self.0("SLURM_STEP_NODELIST") {
            return Some(of_step);
        }
        self.0("SLURM_JOB_NODELIST")
    }
}

#[test]
fn only_the_launcher_that_gave_the_rank_is_believed() {
    let step =
        "SLURM_JOB_NODELIST=n[1-3] SLURM_STEP_NODELIST=n[2-3] SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=7";
    for (more, rank, place_on_host, first_node) in [
        ("", 1, Some(7), "n2"),
        ("PMI_RANK=1 PMI_SIZE=2", 1, Some(7), "n2"),
        ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=0", 1, Some(0), "n1"),
        ("PMI_RANK=5 PMI_SIZE=6", 5, None, "n1"),
        ("OMPI_COMM_WORLD_RANK=4 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=0", 4, Some(0), "n1"),
    ] {
        let settings = || step.split(' ').chain(more.split(' ')).filter_map(|setting| setting.split_once('='));
        let launcher =
            Launcher(|wanted: &str| settings().find(|(name, _)| *name == wanted).map(|(_, value)| value.into()));
        let found = launcher.membership().unwrap();
        assert_eq!(
            (found.rank, found.place_on_host, &*launcher.first_node().unwrap()),
            (rank, place_on_host, first_node),
            "{more}"
        );
    }
}
