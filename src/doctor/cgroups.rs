//! Whether Slurm puts jobs in cgroups, from which ranks and host figures come.

use sys::dirs::files_named;

use super::CheckContext;
use super::finding::{fault, note, ok, reaching, warning};

const PROCTRACK: &str = "proctrack/cgroup";
const V1_CONTROLLERS: [&str; 3] = ["freezer", "memory", "cpuacct"];

pub fn check(context: &CheckContext) {
    let tracker = context.slurm().and_then(|slurm| slurm.value("ProctrackType"));
    if let Some(other) = tracker.filter(|tracker| !tracker.eq_ignore_ascii_case(PROCTRACK)) {
        warning(
            format!("with ProctrackType={other}, jobs may have no cgroup, and so no ranks or host figures"),
            format!(
                "Set ProctrackType={PROCTRACK} in slurm.conf, and restart slurmd while the node is empty"
            ),
        );
    }
    if !context.is_compute_node() {
        return note("only a Slurm compute node needs cgroups");
    }
    let root = &context.config.host.cgroup_root;
    reaching(root.display());
    let (layout, lacking, trees) = match std::fs::read_to_string(root.join("cgroup.controllers")) {
        Ok(offered) => {
            let slices = files_named(root, |name| name.ends_with(".slice") && name != "user.slice");
            let scopes =
                slices.iter().flat_map(|slice| files_named(slice, |name| name.ends_with("slurmstepd.scope")));
            let has_memory = offered.split_whitespace().any(|name| name == "memory");
            ("v2", Vec::from_iter((!has_memory).then_some("memory")), scopes.collect())
        }
        Err(_) => {
            let lacking = V1_CONTROLLERS.into_iter().filter(|name| !root.join(name).is_dir());
            (
                "v1",
                lacking.collect(),
                files_named(&root.join("freezer"), |name| name == "slurm" || name.starts_with("slurm_")),
            )
        }
    };
    let name = root.display();
    if lacking == V1_CONTROLLERS {
        let mend = "Set `host.cgroup_root` to the CgroupMountpoint of Slurm's cgroup.conf";
        return fault(format!("{name} holds no cgroups, so jobs get no ranks or host figures"), mend);
    }
    let jobs = trees.first().map_or("Slurm has made none of its own yet".to_owned(), |tree| {
        format!("jobs are under {}", tree.display())
    });
    ok(format!("cgroup {layout} at {name}; {jobs}"));
    for controller in lacking {
        warning(
            format!("{name} lacks the {controller} controller, so some host figures are missing or rougher"),
            "Mount it, and see that the kernel's command line does not disable it",
        );
    }
}
