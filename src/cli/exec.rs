#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, _: anyhow::Result<crate::config::Config>) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this command is not built yet")
}
