//! The cards, worst first.

mod ticket;

use analysis::errors::ERRORS;
use analysis::health::{Card, Health, Slowdown, Verdict};
use anstyle::{AnsiColor, Style};
use askama::Template;
use config::Format;
use model::metrics::{self, human};
use model::prometheus::{self, Exposition, Sample};
use model::text::{json_text, plain};
use serde_json::{Value, json};
use ticket::{Ticket, next_step};

use crate::overview::{
    self, BOLD, DIM, Fields, Lines, csv_table, number, object, page, period_in_words, rounded, wrapped,
};
use crate::paint;
use crate::table::{self, Align, Column, Table, WIDTH};
use crate::vendor::short_model;

/// The table has every card that is in doubt, and sound ones up to this many rows.
const TABLE_ROWS: usize = 32;

/// `full` shows every card, event and job in text, as the other formats always do.
pub fn render(health: &Health, format: Format, full: bool, colour: bool) -> String {
    match format {
        Format::Text => text(health, full, colour),
        Format::Html => html(health),
        Format::Csv => csv(health),
        Format::Json => json_text(&json(health)),
        Format::Prometheus => series(health),
    }
}

struct Figure {
    name: String,
    help: String,
    value: Option<f64>,
}

/// A card's figures. Without a card they have no values, which serves for a heading.
fn figures(card: Option<&Card>) -> Vec<Figure> {
    let mut all = Vec::new();
    let mut put = |name: &str, help: &str, value: &dyn Fn(&Card) -> Option<f64>| {
        all.push(Figure {
            name: name.to_owned(),
            help: help.to_owned(),
            value: card.and_then(value).map(rounded),
        });
    };
    const PEERS: &str = "The median of the other cards of its model.";
    put("attempts", "Attempts of jobs that held the card.", &|card| Some(card.attempts as f64));
    put("held_seconds", "Time in which some job held the card.", &|card| Some(card.held_seconds));
    put("peers", "Other cards of its model.", &|card| Some(card.peers as f64));
    let causes = [("thermal", "heat"), ("power_brake", "power protection"), ("power_cap", "the power limit")];
    for (at, (name, cause)) in Slowdown::ALL.map(|slowdown| slowdown as usize).into_iter().zip(causes) {
        put(&format!("{name}_seconds"), &format!("Time slowed by {cause}."), &|card| card.slowed[at].total);
        let help = format!("Share of the time slowed by {cause}.");
        put(&format!("{name}_ratio"), &help, &|card| card.slowed[at].rate.own);
        put(&format!("peer_{name}_ratio"), &format!("{help} {PEERS}"), &|card| card.slowed[at].rate.peers);
    }
    let help = "Mean temperature while at work.";
    put("temperature_celsius", help, &|card| card.temperature.own);
    put("peer_temperature_celsius", &format!("{help} {PEERS}"), &|card| card.temperature.peers);
    put("peak_temperature_celsius", "Highest temperature.", &|card| card.peak_temperature);
    let help = "The power limit when last seen.";
    put("power_limit_watts", help, &|card| card.power_limit.own);
    put("peer_power_limit_watts", &format!("{help} {PEERS}"), &|card| card.power_limit.peers);
    for (at, counter) in ERRORS.iter().enumerate() {
        put(counter.metric.name.trim_start_matches("gpu_"), counter.metric.help, &|card| {
            card.errors[at].total
        });
    }
    put("hardware_xid_errors", "XIDs that point at the hardware.", &|card| card.hardware_xids);
    all
}

/// A card's fields in CSV or JSON. `lists` formats its reasons, its affected jobs and its events.
fn fields(card: Option<&Card>, lists: impl Fn(&Card) -> [Value; 3]) -> Fields {
    let of = |value: fn(&Card) -> Value| card.map(value).unwrap_or_default();
    let [reasons, jobs, events] = card.map(lists).unwrap_or_default();
    let own = [
        ("cluster", of(|card| json!(card.cluster))),
        ("node", of(|card| json!(card.node))),
        ("gpu", of(|card| json!(card.identity.index))),
        ("uuid", of(|card| json!(card.identity.uuid))),
        ("serial", of(|card| json!(card.identity.serial))),
        ("pci_address", of(|card| json!(card.identity.pci_address))),
        ("model", of(|card| json!(card.identity.model))),
        ("verdict", of(|card| json!(card.verdict))),
        ("reasons", reasons),
        ("affected_jobs", jobs),
        ("last_seen", of(|card| json!(card.last_seen))),
    ];
    let figures = figures(card).into_iter().map(|figure| (figure.name, number(figure.value)));
    // These come last, so that the others keep the positions that scripts know.
    let last = [
        ("driver_version", of(|card| json!(card.identity.driver_version))),
        ("vbios", of(|card| json!(card.identity.vbios))),
        ("trouble_start", of(|card| json!(card.troubled.map(|span| span.from)))),
        ("trouble_end", of(|card| json!(card.troubled.map(|span| span.to)))),
        ("events", events),
        ("next_step", of(|card| json!(next_step(card)))),
        ("vendor", of(|card| json!(card.identity.vendor))),
    ];
    overview::fields(own).into_iter().chain(figures).chain(overview::fields(last)).collect()
}

fn csv(health: &Health) -> String {
    let lists = |card: &Card| {
        let mut codes = Vec::from_iter(card.reasons.iter().map(|reason| json!(reason.code)));
        codes.dedup();
        let codes = codes.iter().filter_map(Value::as_str).map(str::to_owned).collect();
        let jobs = card.affected.iter().map(|job| job.job_id.clone()).collect();
        let xids =
            card.incidents.iter().filter_map(|incident| Some(format!("{}@{}", incident.xid?, incident.time)));
        [codes, jobs, Vec::from_iter(xids)].map(|words| json!(words.join(" ")))
    };
    csv_table(&fields(None, lists), health.cards.iter().map(|card| fields(Some(card), lists)))
}

fn json(health: &Health) -> Value {
    let card = |card| {
        object(fields(Some(card), |card| [json!(card.reasons), json!(card.affected), json!(card.incidents)]))
    };
    let parts = [
        ("version", json!(1)),
        ("start", json!(health.period.since)),
        ("end", json!(health.period.until)),
        ("cards", health.cards.iter().map(card).collect()),
    ];
    object(parts.map(|(name, value)| (name.to_owned(), value)).into())
}

fn series(health: &Health) -> String {
    let mut exposition = Exposition::default();
    for verdict in Verdict::ALL {
        let labels = prometheus::labels("", [("verdict", Some(verdict.name()))]);
        exposition.extend([Sample::new(
            "health_cards",
            "Cards by verdict.",
            &labels,
            count(health, verdict) as f64,
        )]);
    }
    for card in &health.cards {
        let identity = &card.identity;
        let label = identity.label();
        let place = [("cluster", &card.cluster), ("node", &card.node), ("gpu", &label)];
        let own = [("uuid", &identity.uuid), ("serial", &identity.serial), ("model", &identity.model)];
        let place = place.map(|(name, value)| (name, Some(value.as_str())));
        let labels = prometheus::labels(
            "",
            place.into_iter().chain(own.map(|(name, value)| (name, value.as_deref()))),
        );
        let is = |verdict| {
            (card.verdict != Verdict::Unknown).then_some(f64::from(u8::from(card.verdict == verdict)))
        };
        let verdicts = [
            ("faulty", "1 if the card is faulty.", is(Verdict::Faulty)),
            ("suspect", "1 if the card is suspect.", is(Verdict::Suspect)),
            ("affected_jobs", "Jobs that the card's troubles affected.", Some(card.affected.len() as f64)),
        ];
        let verdicts = verdicts.map(|(name, help, value)| Figure {
            name: name.to_owned(),
            help: help.to_owned(),
            value,
        });
        let all = verdicts.into_iter().chain(figures(Some(card)));
        exposition.extend(all.filter_map(|Figure { name, help, value }| {
            Some(Sample::new(format!("health_{name}"), help, &labels, value?))
        }));
    }
    exposition.render(true)
}

fn count(health: &Health, verdict: Verdict) -> usize {
    health.cards.iter().filter(|card| card.verdict == verdict).count()
}

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Faulty => AnsiColor::Red.on_default().bold(),
        Verdict::Suspect => AnsiColor::Yellow.on_default().bold(),
        _ => Style::new(),
    }
}

fn title(health: &Health) -> String {
    format!("GPU health {}", period_in_words(health.period))
}

fn summary(health: &Health) -> String {
    let counts = Verdict::ALL.map(|verdict| (count(health, verdict), verdict.name()));
    let counts: Vec<_> =
        counts.iter().filter(|(n, _)| *n > 0).map(|(n, name)| format!("{n} {name}")).collect();
    match health.cards.len() {
        0 => "No job that held a GPU is recorded.".to_owned(),
        cards => format!("{}: {}.", human::count(cards, "card"), counts.join(", ")),
    }
}

fn tickets(health: &Health, full: bool) -> impl Iterator<Item = Ticket> {
    health.cards.iter().filter(|card| !card.reasons.is_empty()).map(move |card| Ticket::of(card, full))
}

/// A card of which nothing was read has no ticket, so its next step is said once for all.
fn notes(health: &Health) -> Vec<String> {
    let unknown = health.cards.iter().find(|card| card.verdict == Verdict::Unknown);
    Vec::from_iter(unknown.and_then(next_step).map(|step| format!("For a card that is unknown: {step}")))
}

fn text(health: &Health, full: bool, colour: bool) -> String {
    let mut sections =
        vec![[wrapped(BOLD, "", &title(health)), wrapped(Style::new(), "", &summary(health))].concat()];
    sections.extend(tickets(health, full).map(ticket_lines));

    let in_doubt = health.cards.len() - count(health, Verdict::Ok);
    let shown = if full { usize::MAX } else { TABLE_ROWS.max(in_doubt) }.min(health.cards.len());
    if shown > 0 {
        let cards = &health.cards[..shown];
        let (headings, rows) = table::render(columns(cards, 14), WIDTH);
        let rows = cards.iter().zip(rows).map(|(card, line)| paint(style(card.verdict), &line));
        let mut lines = Lines::from_iter(headings.iter().map(|line| paint(DIM, line)).chain(rows));
        let hidden = health.cards.len() - shown;
        lines.extend((hidden > 0).then(|| format!("... and {hidden} more that are ok; --full shows them")));
        sections.push(lines);
    }
    sections.extend(notes(health).iter().map(|note| wrapped(Style::new(), "", note)));
    page(sections, colour)
}

fn ticket_lines(ticket: Ticket) -> Lines {
    let mut lines = wrapped(style(ticket.verdict), "", &format!("{}: {}", ticket.banner(), ticket.place));
    for (label, entries) in ticket.topics {
        for (position, entry) in entries.iter().enumerate() {
            lines.extend(wrapped(
                Style::new(),
                &format!("  {:<10}", if position == 0 { label } else { "" }),
                entry,
            ));
        }
    }
    lines
}

#[derive(Template)]
#[template(path = "health.html")]
struct Page {
    title: String,
    summary: String,
    tickets: Vec<Ticket>,
    cards: Table,
    notes: Vec<String>,
}

fn html(health: &Health) -> String {
    let cards = Table::new("", columns(&health.cards, usize::MAX));
    crate::html::without_controls(&Page {
        title: title(health),
        summary: summary(health),
        tickets: tickets(health, true).collect(),
        cards: cards.marking(|row| !health.cards[row].reasons.is_empty()),
        notes: notes(health),
    })
}

fn columns(cards: &[Card], model_width: usize) -> Vec<Column> {
    let cells = |cell: &dyn Fn(&Card) -> Option<String>| cards.iter().map(cell).collect::<Vec<_>>();
    let slowed =
        |slowdown: Slowdown| cells(&|card| card.slowed[slowdown as usize].rate.own.map(human::percent));
    let model =
        |card: &Card| Some(table::cut(&plain(short_model(card.identity.model.as_ref()?)), model_width));
    let excess =
        |card: &Card| Some(format!("{:+}", (card.temperature.own? - card.temperature.peers?).round() as i64));
    let errors = |card: &Card| {
        // These are also counted among all NVLink errors.
        let repeated = [metrics::NVLINK_REPLAY_ERRORS, metrics::NVLINK_RECOVERY_ERRORS];
        let distinct =
            ERRORS.iter().zip(card.errors).filter(|(counter, _)| !repeated.contains(&counter.metric));
        let counts = distinct.map(|(_, counted)| counted.total).chain([card.hardware_xids]);
        counts.flatten().reduce(|a, b| a + b).map(|sum| format!("{sum:.0}"))
    };
    vec![
        Column::left("Node", cells(&|card| Some(plain(&card.node)).filter(|node| !node.is_empty()))),
        Column::right("", "GPU", cells(&|card| Some(card.identity.label()))),
        Column::left("Model", cells(&model)).expendable(2),
        Column::left("Verdict", cells(&|card| Some(card.verdict.name().to_owned()))),
        Column::right("Time", "held", cells(&|card| Some(human::duration(card.held_seconds)))).expendable(3),
        Column::right("Slowed", "by heat", slowed(Slowdown::Thermal)),
        Column::right("Power", "capped", slowed(Slowdown::Cap)).expendable(1),
        Column::right(
            "°C at",
            "work",
            cells(&|card| card.temperature.own.map(|celsius| format!("{celsius:.0}"))),
        ),
        Column::right("vs", "peers", cells(&excess)),
        Column::right("", "Errors", cells(&errors)),
    ]
}
