//! `perftest`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use model::error::{Result, failed, usage};
use perftest::{Program, run};
use render::console;

#[derive(Args)]
#[command(arg_required_else_help = true)]
pub struct Perftest {
    /// Make a symlink here for each of perftest's eight programs
    #[arg(long, value_name = "DIR", exclusive = true)]
    install_links: Option<PathBuf>,
    /// A program such as ib_write_bw, then its flags; `ib_write_bw --help` lists those
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

impl Perftest {
    pub fn run(self) -> Result<()> {
        match self.words.split_first() {
            Some((name, words)) => {
                run(Program::parse(&name.to_string_lossy()).map_err(|reason| usage!("{reason}"))?, words)
            }
            None => install_links(&self.install_links.unwrap_or_default()),
        }
    }
}

fn install_links(folder: &Path) -> Result<()> {
    let cannot = |error| failed!("cannot make the links in {}: {error}", folder.display());
    let binary = std::env::current_exe().map_err(cannot)?;
    let links: Vec<_> = Program::all().iter().map(|program| folder.join(program.to_string())).collect();
    let is_ours = |link: &Path| link.read_link().is_ok_and(|target| target.file_name() == binary.file_name());
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link)) {
        return Err(usage!("{} exists already; choose a folder that comes before it on the PATH", taken.display()));
    }
    std::fs::create_dir_all(folder).map_err(cannot)?;
    for link in &links {
        let _ = std::fs::remove_file(link);
        std::os::unix::fs::symlink(&binary, link).map_err(cannot)?;
        console::print(&format!("{}\n", link.display()))?;
    }
    Ok(())
}
