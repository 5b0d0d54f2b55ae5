//! Job IDs as users type them.

use std::fmt;
use std::str::FromStr;

use crate::JobInfo;
use crate::hostlist::{self, HostlistError};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JobIdError {
    #[error("{0:?} is not a job ID: use up to 64 letters, digits and ._-+[]@")]
    Malformed(String),
    #[error(transparent)]
    Tasks(#[from] HostlistError),
    #[error("name at least one job")]
    Empty,
}

/// Accepts the IDs of any scheduler, as long as they are safe in a file name.
pub fn check_job_id(id: &str) -> Result<String, JobIdError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-+[]@".contains(c);
    if id.len() <= 64 && id.starts_with(|c: char| c.is_ascii_alphanumeric()) && id.chars().all(allowed) {
        Ok(id.to_owned())
    } else {
        Err(JobIdError::Malformed(id.to_owned()))
    }
}

/// A SLUID in Slurm's own spelling: `s` and 13 digits of Crockford's base 32. Slurm reads it in any
/// case, with O for 0, and I or L for 1.
pub fn parse_sluid(text: &str) -> Option<String> {
    let digit = |c: char| match c.to_ascii_uppercase() {
        'O' => Some('0'),
        'I' | 'L' => Some('1'),
        c => (c.is_ascii_alphanumeric() && c != 'U').then_some(c),
    };
    let digits = text.strip_prefix(['s', 'S']).filter(|digits| digits.len() == 13)?;
    std::iter::once(Some('s')).chain(digits.chars().map(digit)).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobSelector {
    /// `12`: that job, or the whole array or heterogeneous job that it leads.
    Id(String),
    /// `10_2`
    ArrayTask { array: String, task: u32 },
    /// `13+1`. Slurm numbers the components upwards from their leader.
    Component { leader: u32, offset: u32 },
    /// `sEKNKTV3WPV500`: one attempt of one job. It is kept as typed, because another scheduler's
    /// ID may have the same form.
    Sluid { typed: String, sluid: String },
}

impl JobSelector {
    /// A list as `-j` takes it, each job with the step that it names: `9,10_2,13+1.0,2.batch`.
    /// Tasks may be given as squeue prints them: `10_[1-3,7]`, or `10_[1-9%2]` with a throttle.
    pub fn list(text: &str) -> Result<Vec<(Self, Option<String>)>, JobIdError> {
        let items = if text.contains("_[") {
            hostlist::expand(&without_throttles(text))?
        } else {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
        };
        let is_number = |text: &str| text.split(['_', '+']).all(|part| part.parse::<u32>().is_ok());
        let is_job = |text: &str| is_number(text) || parse_sluid(text).is_some();
        let is_step = |text: &str| is_number(text) || ["batch", "extern", "interactive"].contains(&text);
        let mut jobs = Vec::new();
        for item in items {
            if let Some((job, step)) = item.split_once('.').filter(|(job, step)| is_job(job) && is_step(step))
            {
                jobs.push((job.parse()?, Some(step.to_owned())));
            }
            // To another scheduler, `12.0` is a job's whole ID.
            jobs.push((item.parse()?, None));
        }
        if jobs.is_empty() { Err(JobIdError::Empty) } else { Ok(jobs) }
    }

    pub fn component_id(leader: u32, offset: u32) -> String {
        (u64::from(leader) + u64::from(offset)).to_string()
    }

    pub fn names(&self, job: &JobInfo) -> bool {
        match self {
            Self::Id(id) => {
                [Some(&job.job_id), job.array_job_id.as_ref(), job.het_job_id.as_ref()].contains(&Some(id))
            }
            Self::ArrayTask { array, task } => {
                (job.array_job_id.as_ref(), job.array_task_id) == (Some(array), Some(*task))
            }
            Self::Component { leader, offset } => {
                job.het_job_id == Some(leader.to_string())
                    && job.job_id == Self::component_id(*leader, *offset)
            }
            Self::Sluid { typed, sluid } => job.sluid.as_ref() == Some(sluid) || job.job_id == *typed,
        }
    }
}

fn without_throttles(text: &str) -> String {
    let parts = text.split_inclusive(']').map(|part| {
        match part.strip_suffix(']').and_then(|open| open.rsplit_once('%')) {
            Some((tasks, most)) if most.parse::<u32>().is_ok() => format!("{tasks}]"),
            _ => part.to_owned(),
        }
    });
    parts.collect()
}

impl fmt::Display for JobSelector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(id) | Self::Sluid { typed: id, .. } => write!(f, "{id}"),
            Self::ArrayTask { array, task } => write!(f, "{array}_{task}"),
            Self::Component { leader, offset } => write!(f, "{leader}+{offset}"),
        }
    }
}

impl FromStr for JobSelector {
    type Err = JobIdError;

    fn from_str(text: &str) -> Result<Self, JobIdError> {
        let id = check_job_id(text)?;
        let numbers = |separator| {
            let (left, right) = id.split_once(separator)?;
            Some((left.parse::<u32>().ok()?, right.parse::<u32>().ok()?))
        };
        Ok(if let Some((array, task)) = numbers('_') {
            Self::ArrayTask { array: array.to_string(), task }
        } else if let Some((leader, offset)) = numbers('+') {
            Self::Component { leader, offset }
        } else if let Some(sluid) = parse_sluid(&id) {
            Self::Sluid { typed: id, sluid }
        } else {
            Self::Id(id)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn selectors() -> impl Strategy<Value = JobSelector> {
        prop_oneof![
            "[1-9][0-9]{0,8}|[a-z]{1,5}-[0-9a-z]{6}".prop_map(JobSelector::Id),
            any::<(u32, u32)>()
                .prop_map(|(array, task)| JobSelector::ArrayTask { array: array.to_string(), task }),
            any::<(u32, u32)>().prop_map(|(leader, offset)| JobSelector::Component { leader, offset }),
        ]
    }

    #[test]
    fn a_sluid_is_read_as_slurm_reads_it() {
        for typed in ["sEKNKTV3WPV510", "SEKNKTV3WPV510", "seknktv3wpv5lo", "sEKNKTV3WPV5IO"] {
            assert_eq!(parse_sluid(typed).as_deref(), Some("sEKNKTV3WPV510"));
        }
        for other in ["sEKNKTV3WPV51", "sEKNKTV3WPV5100", "tEKNKTV3WPV510", "sEKNKTV3WPV51U", "sEKNKTV3WPV5é"]
        {
            assert_eq!(parse_sluid(other), None, "{other}");
        }
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn a_list_reads_back_as_it_was_written(jobs in proptest::collection::vec(selectors(), 1..5), comma in ", ?") {
            let text = jobs.iter().map(JobSelector::to_string).collect::<Vec<_>>().join(&comma);
            prop_assert_eq!(JobSelector::list(&text), Ok(jobs.into_iter().map(|job| (job, None)).collect()));
        }

        #[test]
        fn squeues_ranges_name_their_tasks(first in 0..1000u32, more in 0..9u32, throttle in "(%[1-9]{1,2})?") {
            let tasks = (first..=first + more).map(|task| (JobSelector::ArrayTask { array: "7".into(), task }, None));
            let text = format!("7_[{first}-{}{throttle}]", first + more);
            prop_assert_eq!(JobSelector::list(&text), Ok(tasks.collect()));
        }

        #[test]
        fn what_is_accepted_is_neither_a_path_nor_an_option(text in r"([0-9]{1,2}|[-_+./,%é \n\[\]]|batch){0,6}") {
            for id in JobSelector::list(&text).into_iter().flatten().map(|(job, _)| job.to_string()) {
                prop_assert!(!id.starts_with(['-', '.']) && !id.contains(['/', ',', ' ', '\n']), "{}", id);
            }
        }
    }
}
