//! A job's state and exit status. Both are stored as the text that Slurm prints, and both keep any
//! text that they do not understand, so that no record is unreadable because of them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a job is in its life, or how it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum JobState {
    Pending,
    Configuring,
    Running,
    Suspended,
    /// The job has changed size, and goes on in another row of the scheduler's accounting.
    Resizing,
    Completing,
    StageOut,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Requeued,
    /// The job is over, and the scheduler has not said how it ended. This state is gpuacct's own.
    Ended,
    /// A state that gpuacct only passes on, such as `NODE_FAIL`. It counts as over.
    Other(String),
}

impl JobState {
    const NOT_OVER: [Self; 7] = {
        use JobState::*;
        [Pending, Configuring, Running, Suspended, Resizing, Completing, StageOut]
    };
    const OVER: [Self; 7] = {
        use JobState::*;
        [Completed, Failed, Cancelled, Timeout, OutOfMemory, Requeued, Ended]
    };

    /// Reads a state that may be followed by details, as in `CANCELLED by 61001`.
    pub fn from_first_word(text: &str) -> Self {
        text.split(' ').next().unwrap_or_default().to_owned().into()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Pending => "PENDING",
            Self::Configuring => "CONFIGURING",
            Self::Running => "RUNNING",
            Self::Suspended => "SUSPENDED",
            Self::Resizing => "RESIZING",
            Self::Completing => "COMPLETING",
            Self::StageOut => "STAGE_OUT",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Timeout => "TIMEOUT",
            Self::OutOfMemory => "OUT_OF_MEMORY",
            Self::Requeued => "REQUEUED",
            Self::Ended => "ENDED",
            Self::Other(name) => name,
        }
    }

    pub fn is_over(&self) -> bool {
        !Self::NOT_OVER.contains(self)
    }
}

impl From<String> for JobState {
    fn from(name: String) -> Self {
        let mut known = Self::NOT_OVER.into_iter().chain(Self::OVER);
        known.find(|state| state.name() == name).unwrap_or(Self::Other(name))
    }
}

impl From<JobState> for String {
    fn from(state: JobState) -> Self {
        state.name().to_owned()
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How a job's script or one of its steps ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ExitStatus {
    /// Written as `code:signal`.
    Known { code: i32, signal: i32 },
    /// Text in any other form.
    Other(String),
}

impl ExitStatus {
    pub const SUCCESS: Self = Self::Known { code: 0, signal: 0 };
    /// Slurm reports an out-of-memory kill as this signal, which no kernel has.
    pub const OUT_OF_MEMORY: Self = Self::Known { code: 0, signal: 125 };
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known { code, signal } => write!(f, "{code}:{signal}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl From<String> for ExitStatus {
    fn from(text: String) -> Self {
        let known = text.split_once(':').and_then(|(code, signal)| {
            Some(Self::Known { code: code.parse().ok()?, signal: signal.parse().ok()? })
        });
        // `01:+0` parses too, but would be written back differently.
        known.filter(|status| status.to_string() == text).unwrap_or(Self::Other(text))
    }
}

impl From<ExitStatus> for String {
    fn from(status: ExitStatus) -> Self {
        status.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn states_are_read_by_slurms_names() {
        for name in "PENDING CONFIGURING RUNNING SUSPENDED RESIZING COMPLETING STAGE_OUT".split(' ') {
            assert!(!JobState::from_first_word(name).is_over(), "{name}");
        }
        for name in "COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY REQUEUED ENDED".split(' ') {
            let state = JobState::from_first_word(name);
            assert!(state.is_over() && !matches!(state, JobState::Other(_)), "{name}");
            assert_eq!(json!(state), name);
        }
        assert_eq!(JobState::from_first_word("CANCELLED by 61001"), JobState::Cancelled);
        assert!(JobState::from_first_word("NODE_FAIL").is_over());
    }

    #[test]
    fn an_exit_status_is_a_code_and_a_signal() {
        let read = |text: &str| ExitStatus::from(text.to_owned());
        assert_eq!(read("3:9"), ExitStatus::Known { code: 3, signal: 9 });
        assert_eq!(read("0:0"), ExitStatus::SUCCESS);
        assert_eq!(read("0:125"), ExitStatus::OUT_OF_MEMORY);
        assert_eq!(read("00:0"), ExitStatus::Other("00:0".to_owned()));
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn any_text_is_written_back_as_it_was_read(
            text in "[-+]?[0-9]{0,12}:[-+]?[0-9]{0,3}|(FAILED|failed|CANCELLED)( by 7)?|.{0,8}",
        ) {
            prop_assert_eq!(json!(from_value::<JobState>(json!(text)).unwrap()), json!(text));
            prop_assert_eq!(json!(from_value::<ExitStatus>(json!(text)).unwrap()), json!(text));
        }
    }
}
