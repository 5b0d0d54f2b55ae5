//! The syntax that slurm.conf and gres.conf share.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use model::hostlist::HostlistError;
use sys::files;

const MAX_INCLUDE_DEPTH: usize = 16;
/// With their depth limited, files that include each other several times still multiply.
const MAX_FILES: usize = 10_000;
const MAX_TOTAL_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {}{problem}", path.display(), line.map_or(String::new(), |line| format!("line {line}: ")))]
pub struct ConfError {
    pub(super) path: PathBuf,
    pub(super) line: Option<usize>,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("that makes more than {MAX_FILES} files or {} MiB", MAX_TOTAL_BYTES >> 20)]
    TooLarge,
    #[error("Include lines lead in a circle, or more than {MAX_INCLUDE_DEPTH} deep")]
    TooDeep,
    #[error("cannot include {0}: {1}")]
    Include(PathBuf, Box<Self>),
    #[error("expected Key=Value at {0:?}")]
    NotAPair(String),
    #[error(transparent)]
    List(#[from] HostlistError),
    #[error("unknown key `{key}`; the nearest is `{nearest}`")]
    Misspelt { key: String, nearest: &'static str },
    #[error("that makes more than {0} GPUs or files of one GPU")]
    TooManyGpus(usize),
    #[error("no GPU files and no AutoDetect for node {0}")]
    NoGpus(String),
}

type Visit<'a> = &'a mut dyn FnMut(&str) -> Result<(), Problem>;

/// Visits each line, those of included files in their place. An Include's `%c` stands for
/// `cluster`, until a line names another.
pub fn each_line(path: &Path, cluster: &str, visit: Visit) -> Result<(), ConfError> {
    let mut reader = Reader { cluster: cluster.to_lowercase(), visit, files: 0, bytes: 0 };
    let text =
        reader.read(path).map_err(|problem| ConfError { path: path.to_owned(), line: None, problem })?;
    reader.follow(path, &text, 0)
}

struct Reader<'a> {
    cluster: String,
    visit: Visit<'a>,
    /// How much has been read so far.
    files: usize,
    bytes: usize,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path) -> Result<String, Problem> {
        let text = files::read_text(path)?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + text.len());
        if self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES {
            return Err(Problem::TooLarge);
        }
        Ok(text)
    }

    fn follow(&mut self, path: &Path, text: &str, depth: usize) -> Result<(), ConfError> {
        for (number, line) in logical_lines(text) {
            let fail = |problem| ConfError { path: path.to_owned(), line: Some(number), problem };
            let Some(name) = included_name(&line) else {
                if let Ok((key, name, _)) = first_pair(&line)
                    && key == "clustername"
                {
                    self.cluster = name.to_lowercase();
                }
                (self.visit)(&line).map_err(fail)?;
                continue;
            };
            let included = path.with_file_name("").join(name.replace("%c", &self.cluster));
            if depth == MAX_INCLUDE_DEPTH {
                return Err(fail(Problem::TooDeep));
            }
            // Slurm passes over a pattern too.
            if !name.contains('*') || included.exists() {
                let text = self.read(&included);
                let text = text.map_err(|why| fail(Problem::Include(included.clone(), Box::new(why))))?;
                self.follow(&included, &text, depth + 1)?;
            }
        }
        Ok(())
    }
}

fn included_name(line: &str) -> Option<&str> {
    let (word, name) = line.split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then(|| name.trim().trim_matches('"'))
}

/// Lines without comments, joined where one ends in a backslash, each with its number.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'))) {
        let (content, is_continued) = unescape(line);
        match lines.last_mut().filter(|_| continues) {
            Some((_, joined)) => joined.push_str(&content),
            None if content.is_empty() && !is_continued => {}
            None => lines.push((number, content)),
        }
        continues = is_continued;
    }
    lines.iter_mut().for_each(|(_, line)| *line = line.trim().to_owned());
    lines
}

/// A line up to its comment, with `\#` and `\\` resolved, and whether it goes on in the next.
fn unescape(line: &str) -> (String, bool) {
    let (mut content, mut chars) = (String::new(), line.chars());
    while let Some(c) = chars.next().filter(|c| *c != '#') {
        let rest = chars.as_str();
        match c {
            '\\' if rest.starts_with(['#', '\\']) => content.extend(chars.next()),
            '\\' if rest.trim_start().chars().next().is_none_or(|next| next == '#') => {
                return (content, true);
            }
            '\\' => {}
            _ => content.push(c),
        }
    }
    (content, false)
}

/// A text's first `Key=Value` with the key lower-cased, and what follows it. Slurm allows quotes,
/// and blanks around the sign.
pub fn first_pair(text: &str) -> Result<(String, &str, &str), Problem> {
    let malformed = || Problem::NotAPair(text.chars().take(60).collect());
    let (key, after) = text.split_once('=').ok_or_else(malformed)?;
    let (key, after) = (key.trim(), after.trim_start());
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)) {
        return Err(malformed());
    }
    let (value, after) = match after.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').ok_or_else(malformed)?,
        None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
    };
    Ok((key.to_ascii_lowercase(), value, after.trim_start()))
}

pub fn key_values(line: &str) -> Result<HashMap<String, &str>, Problem> {
    let (mut pairs, mut rest) = (HashMap::new(), line.trim());
    while !rest.is_empty() {
        let (key, value, after) = first_pair(rest)?;
        pairs.insert(key, value);
        rest = after;
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The lines of the first of these files.
    fn lines_of(files: &[(String, String)]) -> Result<Vec<String>, String> {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
        let mut lines = Vec::new();
        let mut keep = |line: &str| {
            lines.push(line.to_owned());
            Ok(())
        };
        each_line(&dir.path().join(&files[0].0), "", &mut keep).map_err(|error| error.to_string())?;
        Ok(lines)
    }

    #[test]
    fn includes_take_the_clusters_name_and_pass_over_patterns() {
        let files = [("a", "ClusterName=Lab\nINCLUDE %c.conf\nInclude *.d\nC=3"), ("lab.conf", "B=2")];
        let lines = lines_of(&files.map(|(name, text)| (name.to_owned(), text.to_owned())));
        assert_eq!(lines.unwrap(), ["ClusterName=Lab", "B=2", "C=3"]);
    }

    #[test]
    fn includes_that_multiply_are_refused() {
        let level = |at: usize| (at.to_string(), format!("Include {}\n", at + 1).repeat(10));
        let files: Vec<_> = (0..12).map(level).chain([("12".to_owned(), String::new())]).collect();
        assert!(lines_of(&files).unwrap_err().contains("more than 10000 files"));
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn any_value_survives_quoting_and_escaping(
            pairs in proptest::collection::hash_map("[a-z_]{1,6}", r"[ -!#-~é]{0,12}", 1..5),
            gap in "[ \t]{1,2}| \\\\( # why)?(\r|\n|\r\n)",
        ) {
            let escaped = |value: &str| value.replace('\\', r"\\").replace('#', r"\#");
            let written: Vec<_> =
                pairs.iter().map(|(key, value)| format!("{}=\"{}\"", key.to_uppercase(), escaped(value))).collect();
            let lines = logical_lines(&format!("# title\n{} # end", written.join(&gap)));
            prop_assert_eq!((lines.len(), lines[0].0), (1, 2));
            let expected = pairs.iter().map(|(key, value)| (key.clone(), value.as_str())).collect();
            prop_assert_eq!(key_values(&lines[0].1).unwrap(), expected);
        }

        #[test]
        fn any_text_gives_pairs_or_a_complaint(text in r#"([a-cé=" #\\\n\r]|Key=){0,30}"#) {
            for (_, line) in logical_lines(&text) {
                match key_values(&line) {
                    Ok(pairs) => prop_assert!(pairs.values().all(|value| line.contains(value))),
                    Err(error) => prop_assert!(matches!(error, Problem::NotAPair(_))),
                }
            }
        }
    }
}
