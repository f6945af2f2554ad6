//! What srun and mpirun tell each process, through its environment.

/// The variables of a rank, of the number of ranks, and of a rank's place on its host. MPI comes
/// first, since mpirun within a Slurm job inherits Slurm's too.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub rank: u32,
    pub ranks: u32,
    pub place_on_host: Option<u32>,
}

fn number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

pub fn membership() -> Option<Membership> {
    LAUNCHERS.into_iter().find_map(|[rank, ranks, place]| {
        let ranks = number(ranks).or_else(|| number("SLURM_NTASKS").filter(|_| rank == "SLURM_PROCID"))?;
        Some(Membership {
            rank: number(rank)?,
            ranks,
            place_on_host: number(place).or_else(|| number("SLURM_LOCALID")),
        })
    })
}

/// Where Slurm starts rank 0.
pub fn first_node() -> Option<String> {
    ["SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"]
        .into_iter()
        .find_map(|variable| std::env::var(variable).ok())
        .map(|list| first_of(&list))
}

/// Of a list such as `rack[3-4]n[07,09],login`.
fn first_of(list: &str) -> String {
    let mut name = String::new();
    let mut is_in_brackets = false;
    let mut is_past_first = false;
    for c in list.trim().chars() {
        match c {
            '[' | ']' => (is_in_brackets, is_past_first) = (c == '[', false),
            ',' | '-' if is_in_brackets => is_past_first = true,
            ',' => break,
            _ if !is_past_first => name.push(c),
            _ => {}
        }
    }
    name
}

#[test]
fn the_first_node_of_a_list_is_found() {
    let lists = ["a-1", "a,b", "gpu-[007-009,012],x", "rack[3-4]n[07,09]-ib,login"];
    assert_eq!(lists.map(first_of), ["a-1", "a", "gpu-007", "rack3n07-ib"]);
}
