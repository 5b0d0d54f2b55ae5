//! Section 5: the configuration, from the comments of its example.

use super::page::Page;

const EXAMPLE: &str = include_str!("../../slurm/gpuacct.toml");

/// In the example, `# ` begins an explanation and `#  ` one of the settings that it explains.
fn setting(line: &str) -> Option<&str> {
    line.strip_prefix("#  ")
}

fn prose(lines: &[&str]) -> String {
    lines.iter().filter_map(|line| line.strip_prefix("# ")).collect::<Vec<_>>().join(" ")
}

pub fn page() -> Page {
    let (opening, body) = EXAMPLE.split_once("\n\n").unwrap_or_default();
    let mut page = Page::new("gpuacct.toml", "5", "the configuration of gpuacct");
    page.section("DESCRIPTION")
        .paragraph("A TOML file, named by `--config`, else by `GPUACCT_CONFIG`, else /etc/gpuacct.toml.")
        .paragraph(prose(&opening.lines().collect::<Vec<_>>()).trim_start_matches("/etc/gpuacct.toml. "))
        .section("SETTINGS");
    let lines: Vec<&str> = body.lines().filter(|line| !line.is_empty()).collect();
    let belong_together = |line: &&str, next: &&str| {
        line.starts_with('#') && next.starts_with('#') && (setting(line).is_none() || setting(next).is_some())
    };
    for group in lines.chunk_by(belong_together) {
        let (settings, explanation): (Vec<&str>, Vec<&str>) =
            group.iter().partition(|line| setting(line).is_some());
        let terms = settings
            .into_iter()
            .filter_map(setting)
            .map(|line| format!("`{}", line.replacen(" =", "` =", 1)));
        match terms.collect::<Vec<_>>().join("\n") {
            _ if group[0].starts_with('[') => page.subsection(group[0]),
            terms if terms.is_empty() => page.paragraph(&prose(&explanation)),
            terms => page.entry(&terms, &prose(&explanation)),
        };
    }
    page.see_also("`gpuacct`(1), `gpuacct-doctor`(1), `gpuacct-metrics`(7)")
}
