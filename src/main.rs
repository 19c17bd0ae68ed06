//! The `profgen` command.

#[global_allocator]
static ALLOCATOR: profgen::Allocator = profgen::Allocator;

fn main() -> std::process::ExitCode {
    profgen::run_command()
}
