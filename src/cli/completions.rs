//! `weir completions`: a script that completes weir's commands and flags in a shell.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For this session of bash: source <(weir completions bash)")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // The generator panics if a write fails, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Command::command(), "weir", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
