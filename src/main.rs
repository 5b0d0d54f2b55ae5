//! The `gpuacct` command. `docs/architecture.md` is the map of the crates behind it.

mod cli;
mod doctor;
mod manual;

fn main() -> std::process::ExitCode {
    cli::main()
}
