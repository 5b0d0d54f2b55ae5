//! Totals on a terminal.

use analysis::usage::JobUse;
use anstyle::Style;
use model::text::plain;
use textwrap::core::display_width;

use super::Statement;
use super::quantity::Quantity;
use super::tables::{BUDGET_TITLE, COST_TITLE, WORST_TITLE};
use crate::overview::{BOLD, DIM, Lines, page, titled, wrapped};
use crate::paint;
use crate::table::{self, Align, Column, WIDTH};

const NAME_WIDTH: usize = 16;

impl Statement<'_> {
    pub(super) fn text(&self, colour: bool) -> String {
        let heading = [wrapped(BOLD, "", &self.title()), wrapped(Style::new(), "", &self.subtitle())];
        let mut sections = vec![heading.concat()];
        if !self.usage.rows.is_empty() {
            sections.push(self.totals_table(self.figure_columns()));
            for (title, columns) in [(COST_TITLE, self.cost_columns()), (BUDGET_TITLE, self.budget_columns())]
            {
                if !columns.is_empty() {
                    sections.push([vec![paint(BOLD, title)], self.totals_table(columns)].concat());
                }
            }
        }
        if !self.usage.worst.is_empty() {
            sections.push(titled(Some(WORST_TITLE), self.worst_columns()));
        }
        sections.push(self.notes().iter().flat_map(|note| wrapped(Style::new(), "", note)).collect());
        page(sections, colour)
    }

    fn worst_columns(&self) -> Vec<Column> {
        let worst = &self.usage.worst;
        let cells = |cell: &dyn Fn(&JobUse) -> Option<String>| worst.iter().map(cell).collect::<Vec<_>>();
        let figure =
            |heading, quantity| Column::right("", heading, cells(&|job| self.show(quantity, &job.totals)));
        let name = |name: &Option<String>| name.as_deref().map(|name| table::cut(&plain(name), NAME_WIDTH));
        let cluster = |job: &JobUse| job.attempt.info.cluster.clone();
        let several_clusters = worst.iter().any(|job| cluster(job) != cluster(&worst[0]));
        vec![
            Column::left("Job", cells(&|job| Some(job.attempt.info.display_id()))),
            Column::left("Cluster", cells(&|job| several_clusters.then(|| cluster(job)))).expendable(1),
            Column::left("User", cells(&|job| name(&job.user))),
            Column::left("Name", cells(&|job| name(&job.attempt.info.name))).expendable(3),
            figure("Allocated", Quantity::Allocated),
            figure("Idle", Quantity::Idle),
            figure("Busy", Quantity::Busy),
            Column::left("Finding", cells(&|job| job.findings.first().map(|code| code.name()))).expendable(2),
        ]
    }

    /// No name is cut short. Where the names leave no room, they get a line above their figures.
    fn totals_table(&self, figures: Vec<Column>) -> Lines {
        let keys = self.key_columns();
        let rows = 0..=self.usage.rows.len();
        let width = |column: &Column| {
            let cells = rows.clone().map(|row| column.cell(row)).chain([column.headings[1].as_str()]);
            cells.map(display_width).max().unwrap_or(0) + 1
        };
        let style = |row| if row == self.usage.rows.len() { BOLD } else { Style::new() };
        if keys.iter().chain(&figures).map(width).sum::<usize>() <= WIDTH + 1 {
            let (headings, lines) = table::render(keys.into_iter().chain(figures).collect(), WIDTH);
            let lines = lines.iter().enumerate().map(|(row, line)| paint(style(row), line));
            return headings.iter().map(|line| paint(DIM, line)).chain(lines).collect();
        }
        let (headings, figures) = table::render(figures, WIDTH);
        let right = |style, line: &str| paint(style, &table::pad(line, WIDTH, Align::Right));
        let mut lines: Lines = headings.iter().map(|line| right(DIM, line)).collect();
        for (row, line) in figures.iter().enumerate() {
            let names: Vec<_> = keys.iter().map(|column| column.cell(row)).collect();
            lines.extend(wrapped(style(row), "", &names.join("  ")));
            lines.push(right(style(row), line));
        }
        lines
    }
}
