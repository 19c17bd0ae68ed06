//! The `profgen` command.

fn main() -> std::process::ExitCode {
    profgen::run_command()
}
