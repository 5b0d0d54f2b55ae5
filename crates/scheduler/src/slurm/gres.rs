//! From Slurm's GRES indices to devices, by way of gres.conf.

use std::collections::BTreeSet;
use std::path::Path;

use model::{GpuSelector, hostlist};

use super::SlurmConf;
use super::conf::{self, ConfError, Problem, key_values};

/// Sixteen GPUs in seven slices each make 112.
pub const MAX_GPUS: usize = 1024;
const KEYS: [&str; 13] = [
    "AutoDetect",
    "Cores",
    "Count",
    "CPUs",
    "File",
    "Files",
    "Flags",
    "Link",
    "Links",
    "MultipleFiles",
    "Name",
    "NodeName",
    "Type",
];

/// One node's view of gres.conf.
#[derive(Debug, Default, PartialEq)]
pub struct GresConf {
    /// In the order of their GRES indices, unless AutoDetect is on.
    gpus: Vec<Gpu>,
    /// The `Name` of each of the node's lines, lower-cased.
    names: BTreeSet<String>,
    autodetect_everywhere: AutoDetect,
    autodetect_here: Option<AutoDetect>,
}

/// How Slurm orders the GPUs that it detects.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum AutoDetect {
    #[default]
    Off,
    /// As the vendor's library lists them, which for NVML is by PCI address.
    LibraryOrder,
    /// The same for AMD's GPUs, which `AutoDetect=rsmi` finds.
    Rsmi,
    /// By device file. `AutoDetect=nvidia` reads only /proc, and knows nothing of MIG.
    FileOrder,
}

#[derive(Debug, PartialEq)]
struct Gpu {
    /// A MIG slice has several.
    files: Vec<String>,
    kind: Option<String>,
}

impl GresConf {
    /// Reads `slurm_conf` only on a node with GPUs of several types, which it puts in order.
    pub fn read(path: &Path, slurm_conf: &Path, node: &str, cluster: &str) -> Result<Self, ConfError> {
        let mut gres = Self::default();
        conf::each_line(path, cluster, &mut |line| gres.add_line(line, node))?;
        // Slurm numbers only GPUs that it has files for, so it must have read something else.
        if gres.gpus.is_empty() && gres.autodetect() == AutoDetect::Off {
            return Err(ConfError {
                path: path.to_owned(),
                line: None,
                problem: Problem::NoGpus(node.to_owned()),
            });
        }
        if gres.gpus.iter().any(|gpu| gpu.kind != gres.gpus[0].kind) && slurm_conf.exists() {
            let node = SlurmConf::read(slurm_conf, node)?.node;
            let kinds = node.as_ref().map(|node| node.gpu_kinds()).unwrap_or_default();
            gres.gpus.sort_by_key(|gpu| {
                kinds.iter().position(|kind| Some(*kind) == gpu.kind.as_deref()).unwrap_or(usize::MAX)
            });
        }
        Ok(gres)
    }

    fn add_line(&mut self, line: &str, node: &str) -> Result<(), Problem> {
        let pairs = key_values(line)?;
        pairs.keys().try_for_each(|key| check_spelling(key))?;
        let list = |key: &str| pairs.get(key).map(|list| hostlist::expand(list)).transpose();
        let nodes = pairs.get("nodename");
        if nodes.map(|nodes| hostlist::contains(nodes, node)).transpose()? == Some(false) {
            return Ok(());
        }
        if let Some(plugin) = pairs.get("autodetect") {
            let autodetect = match plugin.to_lowercase().as_str() {
                "off" => AutoDetect::Off,
                "nvidia" => AutoDetect::FileOrder,
                "rsmi" => AutoDetect::Rsmi,
                _ => AutoDetect::LibraryOrder,
            };
            match nodes {
                Some(_) => self.autodetect_here = Some(autodetect),
                None => self.autodetect_everywhere = autodetect,
            }
        }
        self.names.extend(pairs.get("name").map(|name| name.to_lowercase()));
        if pairs.get("name").is_some_and(|name| name.eq_ignore_ascii_case("gpu")) {
            let single = list("file")?.or(list("files")?).into_iter().flatten().map(|file| vec![file]);
            let kind = pairs.get("type").map(|kind| kind.to_lowercase());
            self.gpus
                .extend(single.chain(list("multiplefiles")?).map(|files| Gpu { files, kind: kind.clone() }));
            if self.gpus.len() > MAX_GPUS || self.gpus.last().is_some_and(|gpu| gpu.files.len() > MAX_GPUS) {
                return Err(Problem::TooManyGpus(MAX_GPUS));
            }
        }
        Ok(())
    }

    fn autodetect(&self) -> AutoDetect {
        self.autodetect_here.unwrap_or(self.autodetect_everywhere)
    }

    /// How many GPUs it lists, unless it leaves all of that to AutoDetect.
    pub fn listed(&self) -> Option<usize> {
        Some(self.gpus.len()).filter(|count| *count > 0)
    }

    /// The kinds of GRES that it lists for the node, such as `gpu` and `shard`.
    pub fn names(&self) -> BTreeSet<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    pub fn has_slices(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.files.len() > 1)
    }

    /// The device behind a GRES index. `mig_minors` is the driver's table of capability files.
    pub fn selector(&self, index: u32, mig_minors: &str) -> GpuSelector {
        let autodetect = self.autodetect();
        if self.gpus.is_empty() {
            return match autodetect {
                AutoDetect::FileOrder => GpuSelector::NthMinor(index),
                AutoDetect::Rsmi => GpuSelector::DetectedAmd { position: index, listed: Vec::new() },
                AutoDetect::Off | AutoDetect::LibraryOrder => GpuSelector::Detected(index),
            };
        }
        let unknown = |why: String| GpuSelector::Unknown(format!("GRES index {index} {why}"));
        let select = |Gpu { files, .. }: &Gpu| {
            device_selector(files, mig_minors).unwrap_or_else(|| {
                unknown(format!(
                    "is {}, which is neither /dev/nvidiaN nor /dev/dri/renderDN",
                    files.join(",")
                ))
            })
        };
        let render_minor = |gpu: &Gpu| match select(gpu) {
            GpuSelector::Render(minor) => Some(minor),
            _ => None,
        };
        // Slurm matches the library's GPUs with the listed ones by name, so a link matches none.
        // Those that match come first, and the rest follow in the order of their files' names.
        let is_matched = |gpu: &&Gpu| {
            let library =
                if render_minor(gpu).is_some() { AutoDetect::Rsmi } else { AutoDetect::LibraryOrder };
            autodetect == library && !gpu.files.iter().any(|file| Path::new(file).is_symlink())
        };
        let (matched, mut rest): (Vec<&Gpu>, Vec<&Gpu>) = self.gpus.iter().partition(is_matched);
        if autodetect != AutoDetect::Off {
            rest.sort_by(|a, b| natord::compare(&a.files.join(","), &b.files.join(",")));
        }
        match (index as usize).checked_sub(matched.len()).map(|position| rest.get(position)) {
            None if autodetect == AutoDetect::Rsmi => GpuSelector::DetectedAmd {
                position: index,
                listed: matched.into_iter().filter_map(render_minor).collect(),
            },
            None => GpuSelector::DetectedAmong {
                position: index,
                listed: matched.into_iter().map(select).collect(),
            },
            Some(Some(gpu)) => select(gpu),
            Some(None) => unknown(format!("is beyond the {} GPUs in gres.conf", self.gpus.len())),
        }
    }
}

/// Refuses a key that is nearly a known one, as a typo. Any other may be a newer Slurm's.
fn check_spelling(key: &str) -> Result<(), Problem> {
    let distance = |known: &&str| strsim::osa_distance(key, &known.to_lowercase());
    match KEYS.into_iter().min_by_key(distance) {
        Some(nearest) if (1..=nearest.len() / 4).contains(&distance(&nearest)) => {
            Err(Problem::Misspelt { key: key.to_owned(), nearest })
        }
        _ => Ok(()),
    }
}

fn device_selector(files: &[String], mig_minors: &str) -> Option<GpuSelector> {
    // The number in the name of the device behind any links, or else in the name as written.
    let numbered = |prefix: &'static str| {
        let number = move |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
        files.iter().map(Path::new).filter_map(move |file| {
            file.canonicalize().ok().and_then(|device| number(&device)).or_else(|| number(file))
        })
    };
    let Some(minor) = numbered("nvidia").next() else {
        return numbered("renderD").next().map(GpuSelector::Render);
    };
    let capabilities: Vec<u32> = numbered("nvidia-cap").collect();
    if capabilities.is_empty() {
        return Some(GpuSelector::Minor(minor));
    }
    // Lines read `gpu0/gi3/ci0/access 31`.
    mig_minors.lines().find_map(|line| {
        let (path, capability) = line.split_once(' ')?;
        let mut parts = path.split('/').skip(1);
        let gpu_instance = parts.next()?.strip_prefix("gi")?.parse().ok()?;
        let compute_instance = parts.next()?.strip_prefix("ci")?.parse().ok()?;
        let listed = capabilities.contains(&capability.trim().parse().ok()?);
        listed.then_some(GpuSelector::Slice { minor, gpu_instance, compute_instance })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<GresConf, Problem> {
        let mut gres = GresConf::default();
        conf::logical_lines(text).iter().try_for_each(|(_, line)| gres.add_line(line, "n1"))?;
        Ok(gres)
    }

    #[test]
    fn slips_and_excess_are_refused_and_newer_keys_are_not() {
        for (line, complaint) in [
            ("Name=gpu Flie=/dev/nvidia0", "unknown key `flie`; the nearest is `File`"),
            ("NodeNames=n2 Name=gpu File=/dev/nvidia0", "the nearest is `NodeName`"),
            ("Name=gpu File=/dev/nvidia[0-1024]", "more than 1024 GPUs"),
            ("Name=gpu MultipleFiles=/dev/nvidia[0-1024]", "more than 1024"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(complaint), "{line}");
        }
        assert_eq!(
            parse("Name=gpu File=/dev/nvidia0 Fabric=1").unwrap(),
            parse("Name=gpu File=/dev/nvidia0").unwrap()
        );
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn spelling_changes_nothing(
            minors in proptest::collection::vec(0..64u32, 1..8),
            sign in " {0,2}= {0,2}",
            gap in "[ \t]{1,3}| \\\\\r?\n ",
            name in "(?i)name",
            quote in "\"?",
            ending in "( # a comment)?\r?\n(\n)?",
        ) {
            let lines = minors.iter().map(|minor| {
                format!("NodeName=n[1-2]{gap}{name}{sign}GPU{gap}File{sign}{quote}/dev/nvidia{minor}{quote}{ending}")
            });
            let conf = parse(&lines.collect::<String>()).unwrap();
            for (index, minor) in (0..).zip(minors) {
                prop_assert_eq!(conf.selector(index, ""), GpuSelector::Minor(minor));
            }
        }
    }
}
