//! What a check says, a line of JSON at a time, so that a hang loses nothing said before it.

use std::fmt::Display;
use std::io::Write;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Something is off by choice, or could not be checked from here.
    Note,
    /// Jobs are recorded, but something deserves a look.
    Warning,
    /// Jobs, figures or privacy are being lost.
    Fault,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub message: String,
    /// What the admin should do. Every warning and fault has one.
    pub mend: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// What is to blame if nothing more comes.
    Reaching(String),
    /// For somebody who waits at a terminal.
    Progress(String),
    Found(Finding),
    Done,
}

pub fn tell(message: &Message) {
    // A vendor's library may have left half a line of its own.
    let _ = writeln!(std::io::stdout(), "\n{}", serde_json::json!(message));
}

fn found(level: Level, message: impl Display, mend: Option<String>) {
    tell(&Message::Found(Finding { level, message: message.to_string(), mend }));
}

/// Names what the check is about to touch, so that a hang or a crash can be blamed on it.
pub fn reaching(subject: impl Display) {
    tell(&Message::Reaching(subject.to_string()));
}

pub fn ok(message: impl Display) {
    found(Level::Ok, message, None);
}

pub fn note(message: impl Display) {
    found(Level::Note, message, None);
}

pub fn warning(message: impl Display, mend: impl Display) {
    found(Level::Warning, message, Some(mend.to_string()));
}

pub fn fault(message: impl Display, mend: impl Display) {
    found(Level::Fault, message, Some(mend.to_string()));
}
