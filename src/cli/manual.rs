#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, _: clap::Command) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
