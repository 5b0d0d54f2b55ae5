#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, _: Option<&std::path::Path>) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this command is not built yet")
}
