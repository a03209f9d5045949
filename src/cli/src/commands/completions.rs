use std::io::{ErrorKind, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use hive_acid::Result;

use crate::args::Arguments;

pub fn run(shell: Shell) -> Result<()> {
    // It panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "hive-acid", &mut script);
    // For Bash it takes the hyphen in our name for the start of a subcommand, in half of the places.
    let script = String::from_utf8_lossy(&script).replace("hive__subcmd__acid", "hive__acid");
    match std::io::stdout().write_all(script.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
