//! Section 1: the tool, and each of its commands.

use clap::{Arg, Command};

use super::page::Page;

const OVERVIEW: [&str; 2] = [
    "A Slurm prolog and epilog give every job a lasting record of what its GPUs and ranks did, what that \
     cost in energy, and whether the code or the hardware held it back. `gpuacct` reads those records.",
    "`gpuacct JOB` is short for `gpuacct report JOB`. `run` and `import` give the same report without \
     Slurm or root.",
];

const ENVIRONMENT: [(&str, &str); 3] = [
    ("`GPUACCT_CONFIG`", "The configuration, unless `--config` names one."),
    ("`XDG_DATA_HOME`", "Where `run` and `import` keep the records of a user who is not root."),
    ("`NO_COLOR`", "Turns colour off."),
];

const FILES: [(&str, &str); 3] = [
    ("`/etc/gpuacct.toml`", "The configuration, all of which is optional."),
    ("`/var/lib/gpuacct`", "The node's readings, its archive and gpuacct.log."),
    ("`/run/gpuacct`", "Where the hooks and the sampler meet."),
];

pub fn pages(cli: Command) -> Vec<Page> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let mut tool = describe(&cli, &OVERVIEW);
    tool.section("ENVIRONMENT");
    for (name, meaning) in ENVIRONMENT {
        tool.entry(name, meaning);
    }
    tool.section("FILES");
    for (name, meaning) in FILES {
        tool.entry(name, meaning);
    }
    tool.section("EXIT STATUS").paragraph(
        "0 for success, 1 for a failure and 2 for wrong usage, unless the page of a command says otherwise.",
    );
    let mut tool = tool.see_also("`gpuacct.toml`(5), `gpuacct-metrics`(7), `sacct`(1)");
    tool.paragraph("Each command has a page, such as `gpuacct-report`(1).");
    tool.paragraph("The full manual is in share/doc/gpuacct, under the installation's prefix.");

    let commands = visible(&cli).map(|command| {
        describe(command, &[]).see_also("`gpuacct`(1), `gpuacct.toml`(5), `gpuacct-metrics`(7)")
    });
    commands.chain([tool]).collect()
}

fn visible(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|command| !command.is_hide_set())
}

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

fn about(command: &Command) -> String {
    command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default()
}

/// Values that have no help of their own need no list.
fn inline_values(arg: Arg) -> Arg {
    let values = arg.get_possible_values();
    if values.is_empty()
        || arg.is_hide_possible_values_set()
        || values.iter().any(|value| value.get_help().is_some())
    {
        return arg;
    }
    let names: Vec<_> =
        values.iter().filter(|value| !value.is_hide_set()).map(|value| value.get_name()).collect();
    let help = arg.get_long_help().or(arg.get_help()).map(|help| sentence(&help.to_string()) + " ");
    arg.long_help(format!("{}One of {}", help.unwrap_or_default(), names.join(", ")))
        .hide_possible_values(true)
}

/// What `--help` says, with `overview` in place of its opening if there is one.
fn describe(command: &Command, overview: &[&str]) -> Page {
    let about = about(command);
    let purpose = about.split("\n\n").flat_map(|first| first.split(". ")).next().unwrap_or_default();
    let mut page = Page::new(command.get_display_name().unwrap_or(command.get_name()), "1", purpose);
    let usage = command.clone().render_usage().to_string();
    page.section("SYNOPSIS").verbatim(textwrap::dedent(&usage.replacen("Usage:", "      ", 1)).trim_end());

    let after = command.get_after_long_help().or(command.get_after_help()).map(ToString::to_string);
    let after = after.unwrap_or_default();
    let (notes, examples) = after.split_at(after.rfind("Example").unwrap_or(after.len()));
    let opening = if overview.is_empty() { about.split("\n\n").collect() } else { overview.to_vec() };
    page.section("DESCRIPTION");
    for paragraph in opening.into_iter().chain(notes.split("\n\n")).filter(|text| !text.trim().is_empty()) {
        if paragraph.contains("\n ") {
            page.verbatim(paragraph);
        } else {
            page.paragraph(&sentence(paragraph.trim()));
        }
    }
    if command.has_subcommands() {
        page.section("COMMANDS");
    }
    for each in visible(command) {
        // Only the tool's own commands have pages, so the others show their options here.
        let options = each.get_arguments().filter(|arg| !arg.is_global_set() && arg.get_id() != "help");
        let options = options.filter(|_| overview.is_empty()).map(|arg| format!(" {arg}"));
        let summary = each.get_about().map(ToString::to_string).unwrap_or_default();
        page.entry(&format!("`{}`{}", each.get_name(), options.collect::<String>()), &sentence(&summary));
    }
    let mut options = Vec::new();
    clap_mangen::Man::new(command.clone().mut_args(inline_values))
        .render_options_section(&mut options)
        .expect("memory takes writes");
    page.append(&String::from_utf8_lossy(&options));
    if let Some((_, lines)) = examples.split_once('\n') {
        page.section("EXAMPLES").verbatim(textwrap::dedent(lines).trim_end());
    }
    page
}
