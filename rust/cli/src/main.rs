use std::process::ExitCode;

fn main() -> ExitCode {
    tilecall_cli::run(std::env::args_os(), None).into()
}
