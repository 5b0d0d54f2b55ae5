//! PAPI's account of the machine, and which of its events can be counted.

use std::fmt::Write;

use gpuacct_papi::{Error, Event, Hardware};
use model::prometheus::{self, Exposition, Sample};
use model::text::{json_text, plain};
use serde_json::json;

use crate::csv;
use crate::table::{self, Align, WIDTH};

/// The longest name that the descriptions make way for. No name is cut, since names are copied from here.
const NAME_WIDTH: usize = 40;

pub struct Trial {
    pub event: Event,
    pub refusal: Option<Error>,
}

pub struct Listing {
    pub version: (u32, u32),
    pub hardware: Hardware,
    pub trials: Vec<Trial>,
    /// How many events were tried, those left out of `trials` included.
    pub tried: usize,
}

impl Trial {
    fn kind(&self) -> &'static str {
        if self.event.is_preset { "preset" } else { "native" }
    }
}

impl Listing {
    fn version(&self) -> String {
        format!("{}.{}", self.version.0, self.version.1)
    }

    fn component(&self, trial: &Trial) -> &str {
        self.hardware.components.get(trial.event.component as usize).map_or("", |(name, _)| name)
    }

    pub fn text(&self) -> String {
        let Hardware { vendor, model, cpus, sockets, cores_per_socket, threads_per_core, numa_nodes, .. } =
            &self.hardware;
        let speed = Some(self.hardware.max_megahertz)
            .filter(|speed| *speed > 0)
            .map(|speed| format!(", up to {speed} MHz"));
        let mut text = format!(
            "PAPI {} on {} ({}){}\n",
            self.version(),
            plain(model),
            plain(vendor),
            speed.unwrap_or_default()
        );
        let _ = writeln!(
            text,
            "CPUs {cpus}, sockets {sockets}, cores a socket {cores_per_socket}, threads a core {threads_per_core}, \
             NUMA nodes {numa_nodes}\n"
        );
        for (name, reason) in &self.hardware.components {
            let state = reason.as_ref().map_or("active".into(), |reason| format!("disabled: {reason}"));
            let _ = writeln!(text, "{}", table::cut(&plain(&format!("{name:<18} {state}")), WIDTH));
        }
        let longest = self.trials.iter().map(|trial| trial.event.name.len()).max();
        let width = longest.unwrap_or_default().clamp("Event".len(), NAME_WIDTH);
        let line = |name: &str, counts: &str, description: &str| {
            let start = format!("{}  {counts:<6}  ", table::pad(&plain(name), width, Align::Left));
            format!("{start}{}", table::cut(&plain(description), WIDTH.saturating_sub(start.len())))
                .trim_end()
                .to_owned()
        };
        if !self.trials.is_empty() {
            let _ = writeln!(text, "\n{}", line("Event", "Counts", "Description"));
        }
        for Trial { event, refusal } in &self.trials {
            let _ = writeln!(
                text,
                "{}",
                line(&event.name, if refusal.is_none() { "yes" } else { "no" }, &event.description)
            );
        }
        let countable = self.trials.iter().filter(|trial| trial.refusal.is_none()).count();
        let rest = if self.trials.len() < self.tried { "; --all lists the others" } else { "" };
        let _ = writeln!(text, "\n{countable} of {} events can be counted here{rest}.", self.tried);
        text
    }

    pub fn descriptions(&self) -> String {
        let describe = |trial: &Trial| {
            let Trial { event, refusal } = trial;
            let verdict = refusal
                .as_ref()
                .map_or("can be counted".into(), |error| format!("cannot be counted here ({error})"));
            let units = if event.units.is_empty() { String::new() } else { format!(", in {}", event.units) };
            let origin = format!("A {} event of {}{units}.", trial.kind(), self.component(trial));
            let indented = textwrap::Options::new(WIDTH).initial_indent("  ").subsequent_indent("  ");
            let [description, origin] =
                [&event.description, &origin].map(|line| textwrap::fill(&plain(line), &indented));
            format!("{} {verdict}\n{description}\n{origin}\n", plain(&event.name))
        };
        self.trials.iter().map(describe).collect::<Vec<_>>().join("\n")
    }

    pub fn csv(&self) -> String {
        let row = |trial: &Trial| {
            let (event, reason) =
                (&trial.event, trial.refusal.as_ref().map(Error::to_string).unwrap_or_default());
            let countable = if trial.refusal.is_none() { "true" } else { "false" };
            let cells = [
                &event.name,
                trial.kind(),
                self.component(trial),
                countable,
                &reason,
                &event.units,
                &event.description,
            ];
            csv::line(cells.map(csv::text))
        };
        let header = csv::line(["name", "kind", "component", "countable", "reason", "units", "description"]);
        std::iter::once(header).chain(self.trials.iter().map(row)).collect()
    }

    pub fn json(&self) -> String {
        let hardware = &self.hardware;
        let components =
            hardware.components.iter().map(|(name, reason)| json!({ "name": name, "disabled": reason }));
        let events = self.trials.iter().map(|trial| {
            json!({
                "name": trial.event.name,
                "kind": trial.kind(),
                "component": self.component(trial),
                "countable": trial.refusal.is_none(),
                "reason": trial.refusal.as_ref().map(Error::to_string),
                "units": Some(&trial.event.units).filter(|units| !units.is_empty()),
                "description": trial.event.description,
            })
        });
        json_text(&json!({
            "papi_version": self.version(),
            "hardware": {
                "vendor": hardware.vendor,
                "model": hardware.model,
                "cpus": hardware.cpus,
                "sockets": hardware.sockets,
                "cores_per_socket": hardware.cores_per_socket,
                "threads_per_core": hardware.threads_per_core,
                "numa_nodes": hardware.numa_nodes,
                "max_clock_hertz": (hardware.max_megahertz > 0).then_some(u64::from(hardware.max_megahertz) * 1_000_000),
            },
            "components": components.collect::<Vec<_>>(),
            "events": events.collect::<Vec<_>>(),
        }))
    }

    pub fn prometheus(&self) -> String {
        let mut exposition = Exposition::default();
        let version = self.version();
        let facts =
            [("version", &version), ("vendor", &self.hardware.vendor), ("model", &self.hardware.model)];
        let labels = prometheus::labels("", facts.map(|(name, value)| (name, Some(value.as_str()))));
        exposition.extend([Sample::new(
            "papi_info",
            "PAPI's version and the CPU that it found.",
            &labels,
            1.0,
        )]);
        exposition.extend(self.trials.iter().map(|trial| {
            let labels = prometheus::labels(
                "",
                [("event", Some(&*trial.event.name)), ("component", Some(self.component(trial)))],
            );
            let value = trial.refusal.is_none().into();
            Sample::new(
                "papi_event_countable",
                "Whether the event can be counted on this node.",
                &labels,
                value,
            )
        }));
        exposition.render(true)
    }
}
