//! What slurm.conf says of the cluster, and of one node.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use model::hostlist;

use super::conf::{self, ConfError, Problem};

#[derive(Debug, Default, PartialEq)]
pub struct SlurmConf {
    /// By lower-cased key, in the order of their lines.
    settings: HashMap<String, Vec<String>>,
    default_gres: String,
    /// Whether it lists any node at all.
    pub has_nodes: bool,
    /// `None` on a host that it does not list.
    pub node: Option<Node>,
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: String,
    /// Such as `gpu:a100:2,gpu:v100:2,shard:16`, lower-cased.
    gres: String,
}

impl SlurmConf {
    /// `host` is a NodeName or a NodeHostname.
    pub fn read(path: &Path, host: &str) -> Result<Self, ConfError> {
        let mut slurm = Self::default();
        conf::each_line(path, "", &mut |line| slurm.add_line(line, host))?;
        Ok(slurm)
    }

    /// Only a node's line has to make sense: the rest is Slurm's to judge.
    fn add_line(&mut self, line: &str, host: &str) -> Result<(), Problem> {
        match conf::first_pair(line) {
            Ok((key, names, rest)) if key == "nodename" => {
                self.add_nodes(names, &conf::key_values(rest)?, host)?
            }
            Ok((key, value, _)) => self.settings.entry(key).or_default().push(value.to_owned()),
            Err(_) => {}
        }
        Ok(())
    }

    fn add_nodes(&mut self, names: &str, pairs: &HashMap<String, &str>, host: &str) -> Result<(), Problem> {
        let gres = pairs.get("gres").map_or(self.default_gres.clone(), |gres| gres.to_lowercase());
        let hosts = pairs.get("nodehostname").copied().unwrap_or_default();
        let is_default = names.eq_ignore_ascii_case("default");
        self.has_nodes |= !is_default;
        if is_default {
            self.default_gres = gres;
        } else if hostlist::contains(names, host)? {
            self.node = Some(Node { name: host.to_owned(), gres });
        } else if self.node.is_none() && hostlist::contains(hosts, host)? {
            let mut named = hostlist::expand(names)?.into_iter().zip(hostlist::expand(hosts)?);
            self.node = named.find(|(_, theirs)| theirs == host).map(|(name, _)| Node { name, gres });
        }
        Ok(())
    }

    /// The value of every line with this key.
    pub fn values(&self, key: &str) -> &[String] {
        self.settings.get(&key.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// Of several lines, the last stands.
    pub fn value(&self, key: &str) -> Option<&str> {
        self.values(key).last().map(String::as_str)
    }

    /// Whether a list such as `PrologFlags=Alloc,X11` has this entry.
    pub fn lists(&self, key: &str, entry: &str) -> bool {
        self.value(key).is_some_and(|list| list.split(',').any(|listed| listed.eq_ignore_ascii_case(entry)))
    }

    /// The names, types and flags in the node's `Gres=`. A node that is not listed, such as a dynamic
    /// one, may have any of `GresTypes`. `None` if the file has neither.
    pub fn gres_words(&self) -> Option<BTreeSet<&str>> {
        let list = self.node.as_ref().map(|node| node.gres.as_str()).or(self.value("GresTypes"))?;
        Some(list.split([',', ':', '(']).collect())
    }

    /// Whether the job's own slurmstepd runs the hooks, and not slurmd.
    pub fn runs_hooks_in_job(&self) -> bool {
        self.lists("PrologFlags", "RunInJob")
    }
}

impl Node {
    /// The type, if any, and the count of each entry `gpu[:TYPE][:no_consume][:COUNT]`.
    fn gpus(&self) -> impl Iterator<Item = (Option<&str>, u32)> {
        self.gres.split(',').filter_map(|entry| {
            let mut parts: Vec<_> =
                entry.split('(').next()?.split(':').filter(|part| *part != "no_consume").collect();
            let count = parts.last()?.parse().ok();
            parts.truncate(parts.len() - usize::from(count.is_some()));
            (parts.first() == Some(&"gpu")).then(|| (parts.get(1).copied(), count.unwrap_or(1)))
        })
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus().map(|(_, count)| count).fold(0, u32::saturating_add)
    }

    /// In the order in which Slurm numbers them.
    pub fn gpu_kinds(&self) -> Vec<&str> {
        self.gpus().filter_map(|(kind, _)| kind).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str, host: &str) -> SlurmConf {
        let mut slurm = SlurmConf::default();
        conf::logical_lines(text).iter().for_each(|(_, line)| slurm.add_line(line, host).unwrap());
        slurm
    }

    #[test]
    fn a_node_is_found_by_its_name_or_its_hosts() {
        let text = "NodeName=DEFAULT Gres=gpu:2\nNodeName=a[1-2] NodeHostname=h[8-9]\n\
                    NodeName=b1 Gres=shard:8,gpu,gpu:2080:no_consume:2(S:0),gpux:4\nNodeName=c1 Gres=\"\"";
        let found = |host| parse(text, host).node.map(|node| (node.gpu_count(), node.name));
        let expected =
            [(2, "a2"), (2, "a1"), (3, "b1"), (0, "c1")].map(|(gpus, name)| Some((gpus, name.to_owned())));
        assert_eq!(["h9", "a1", "b1", "c1"].map(found), expected);
        assert_eq!(found("login"), None);
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn hooks_and_gpus_are_found_among_other_lines(
            prologs in proptest::collection::vec("/[a-z*/.]{1,9}", 0..4),
            gpus in proptest::collection::vec(("[a-z][0-9]{2}", 1..9u32), 0..4),
            key in "(?i)prolog ?= ?",
            noise in "(PrologFlags=Alloc|#Prolog=/old|TaskProlog=/t|NodeName=n10 Gres=gpu:9|no pair|\t|)\r?\n",
        ) {
            let hooks: String = prologs.iter().map(|path| format!("{noise}{key}{path}\n")).collect();
            let gres: Vec<_> = gpus.iter().map(|(kind, count)| format!("GPU:{kind}:{count}")).collect();
            let slurm = parse(&format!("{hooks}NodeName=n[1-9] CPUs=8 Gres=\"{}\"\n{noise}", gres.join(",")), "n1");
            prop_assert_eq!(slurm.values("Prolog"), prologs);
            let node = slurm.node.unwrap();
            prop_assert_eq!(node.gpu_count(), gpus.iter().map(|(_, count)| count).sum::<u32>());
            prop_assert_eq!(node.gpu_kinds(), Vec::from_iter(gpus.iter().map(|(kind, _)| kind)));
        }
    }
}
