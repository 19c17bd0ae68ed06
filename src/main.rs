//! The `profgen` command.

fn main() -> std::process::ExitCode {
    profgen::cli::main()
}
