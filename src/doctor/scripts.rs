//! Following a hook line through a site's shell scripts to its call of gpuacct, running none.
//!
//! This is no shell. It knows words, plain assignments and the usual ways of running a directory,
//! and says so where a script goes beyond them.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::access;
use super::finding::reaching;

/// What sh searches when nothing sets PATH, as Slurm does not.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_SCRIPTS: usize = 500;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const MAX_WORD_BYTES: usize = 4096;
/// Stands for what only running the script would tell.
const UNKNOWN: char = '\0';
const SEPARATORS: [char; 7] = [';', '&', '|', '(', ')', '`', '\n'];
/// Words that the command proper follows.
const LEAD_INS: [&str; 11] =
    ["if", "then", "elif", "else", "do", "!", "{", "exec", "export", "readonly", "local"];
/// Commands that only talk about a path.
const HARMLESS: [&str; 9] = ["echo", "printf", "log", "logger", "test", "[", "[[", "command", "rm"];
/// These run a file that is not executable.
const INTERPRETERS: [&str; 4] = [".", "source", "sh", "bash"];

#[derive(Default)]
pub struct Trace {
    pub calls: Vec<Call>,
    /// Why a call may have been missed.
    pub doubt: Option<String>,
    scripts_read: usize,
}

#[derive(Clone, Default)]
pub struct Call {
    /// From the one that Slurm runs to the one that calls gpuacct.
    pub scripts: Vec<PathBuf>,
    /// `None` if it is not there, or only running the script would name it.
    pub program: Option<PathBuf>,
    /// What keeps the call from working, and how to mend that.
    pub defects: Vec<(String, String)>,
}

impl Call {
    pub fn script(&self) -> &Path {
        self.scripts.last().expect("a call is in a script")
    }
}

type Variables = HashMap<String, String>;

/// `pattern` is the value of a line such as `Prolog=`, and `hook` is `prolog` or `epilog`.
pub fn trace(pattern: &Path, hook: &str) -> Trace {
    let mut trace = Trace::default();
    let variables = Variables::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
    for script in matches(&pattern.to_string_lossy()) {
        trace.follow(&script, hook, Call::default(), variables.clone(), true);
    }
    trace
}

fn matches(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    reaching(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(pattern, options).into_iter().flatten().flatten().take(MAX_SCRIPTS)
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access::mode(path).is_some_and(|mode| mode & 0o111 != 0)
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

impl Trace {
    /// `way` is how the script was reached. One that is not executed is read by a shell.
    fn follow(
        &mut self,
        script: &Path,
        hook: &str,
        mut way: Call,
        mut variables: Variables,
        is_executed: bool,
    ) {
        let (name, is_slurms) = (script.display(), way.scripts.is_empty());
        if way.scripts.iter().any(|earlier| earlier == script) || !script.is_file() {
            return;
        }
        way.scripts.push(script.to_owned());
        let Some(text) = self.read(script, is_slurms) else {
            if is_slurms && script.ends_with("gpuacct") {
                let defect = format!("Slurm gives {name} no arguments, so it fails and drains the node");
                way.defects.push((defect, format!("Name the script /etc/slurm/gpuacct/{hook} instead")));
                self.calls.push(way);
            }
            return;
        };
        if is_executed && !is_executable(script) {
            way.defects.push((format!("{name} is not executable"), format!("chmod 755 {name}")));
        }
        if text.contains("\r\n") {
            way.defects.push((format!("{name} has Windows line ends"), format!("sed -i 's/\\r$//' {name}")));
        } else if is_slurms && !text.starts_with("#!") {
            way.defects
                .push((format!("{name} does not start with #!"), "Make #!/bin/sh its first line".to_owned()));
        }
        let commands = commands(&text, script, &mut variables);
        let interprets = commands.iter().any(|words| INTERPRETERS.contains(&base_name(&words[0])));
        let is_ours = |pair: &&[String]| base_name(&pair[0]) == "gpuacct" || pair[0] == UNKNOWN.to_string();
        let mut followed = Vec::new();
        for words in &commands {
            if let Some(at) = words.iter().position(|word| word == hook)
                && let Some(pair) =
                    words[..=at].windows(2).filter(is_ours).min_by_key(|pair| pair[0].contains(UNKNOWN))
                && (base_name(&pair[0]) == "gpuacct" || text.to_lowercase().contains("gpuacct"))
            {
                self.calls.push(locate(&pair[0], &variables["PATH"], way.clone()));
                continue;
            }
            for next in self.targets(words, hook, script) {
                if !followed.contains(&next) {
                    self.follow(&next, hook, way.clone(), variables.clone(), !interprets);
                    followed.push(next);
                }
            }
        }
    }

    /// `None` for what is no script.
    fn read(&mut self, script: &Path, is_slurms: bool) -> Option<String> {
        let (name, mut bytes) = (script.display(), Vec::new());
        self.scripts_read += 1;
        let doubt = match File::open(script)
            .and_then(|file| file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes))
        {
            _ if self.scripts_read > MAX_SCRIPTS => Some(format!("only {MAX_SCRIPTS} scripts were read")),
            Err(error) => Some(format!("{name} cannot be read: {error}")),
            Ok(_) if bytes.contains(&0) => is_slurms.then(|| format!("{name} is a compiled program")),
            Ok(_) => {
                let text = String::from_utf8_lossy(&bytes).into_owned();
                if text.lines().next().is_some_and(|line| line.starts_with("#!") && !line.contains("sh")) {
                    self.doubt.get_or_insert(format!("{name} is no shell script"));
                }
                return Some(text);
            }
        };
        self.doubt = self.doubt.take().or(doubt);
        None
    }

    /// The files that a command may run.
    fn targets(&mut self, words: &[String], hook: &str, script: &Path) -> Vec<PathBuf> {
        let runs_many =
            words.iter().any(|word| ["for", "find"].contains(&base_name(word)) || word.contains("run-parts"));
        let mut targets = Vec::new();
        for (position, word) in words.iter().enumerate().filter(|(_, word)| word.contains('/')) {
            let names_hook = word.to_lowercase().contains(hook);
            let is_run =
                position == 0 || runs_many || names_hook || INTERPRETERS.contains(&base_name(&words[0]));
            if is_run && word.contains(UNKNOWN) {
                self.doubt.get_or_insert(format!("{} runs files that variables name", script.display()));
            }
            let is_system = ["/dev", "/proc", "/sys"].iter().any(|dir| Path::new(word).starts_with(dir));
            if !word.starts_with('/') || is_system || (word.contains(UNKNOWN) && !names_hook) {
                continue;
            }
            for path in matches(&word.replace(UNKNOWN, "*")).filter(|path| is_run || is_executable(path)) {
                if !path.is_dir() {
                    targets.push(path);
                } else if runs_many || names_hook {
                    targets.extend(sys::dirs::files_named(&path, |name| !name.starts_with('.')));
                }
            }
        }
        targets
    }
}

/// Completes a call with the program that a word names.
fn locate(word: &str, search_path: &str, mut call: Call) -> Call {
    let dirs = if word.contains('/') { "" } else { search_path };
    call.program = dirs
        .split(':')
        .map(|dir| Path::new(dir).join(word))
        .find(|path| path.is_absolute() && is_executable(path));
    if call.program.is_none() && !word.contains(UNKNOWN) && !dirs.contains(UNKNOWN) {
        let script = call.script().display();
        let place = if dirs.is_empty() { String::new() } else { " on its PATH".to_owned() };
        let mend = format!("Install gpuacct there, or correct the path in {script}");
        call.defects.push((format!("{script} calls {word}, which is not installed{place}"), mend));
    }
    call
}

/// The words of each command that may run something, unquoted and with variables replaced.
fn commands(text: &str, script: &Path, variables: &mut Variables) -> Vec<Vec<String>> {
    let uncommented = text.lines().map(|line| {
        let comment = line.match_indices('#').find(|(at, _)| *at == 0 || line[..*at].ends_with([' ', '\t']));
        &line[..comment.map_or(line.len(), |(at, _)| at)]
    });
    let mut text = uncommented.collect::<Vec<_>>().join("\n").replace("\\\n", " ").replace(['"', '\''], "");
    let dir = script.parent().unwrap_or(script).to_string_lossy();
    for own_dir in ["$(dirname $0)", "`dirname $0`", "$(dirname ${BASH_SOURCE[0]})", "${0%/*}"] {
        text = text.replace(own_dir, &dir);
    }
    variables.insert("0".to_owned(), script.to_string_lossy().into_owned());
    // A substitution's value is unknown, and its text is a command of its own.
    let text = text.replace("$(", &format!("{UNKNOWN}(")).replace(")/", &format!("){UNKNOWN}/"));
    let mut commands = Vec::new();
    for command in text.split(SEPARATORS) {
        let mut words = Vec::new();
        for word in command.split_whitespace().skip_while(|word| LEAD_INS.contains(word)) {
            let word = expand(word, variables);
            match word.split_once('=') {
                Some((name, value)) if words.is_empty() => {
                    drop(variables.insert(name.to_owned(), value.to_owned()))
                }
                _ => words.push(word),
            }
        }
        if words.first().is_some_and(|first| !HARMLESS.contains(&base_name(first))) {
            commands.push(words);
        }
    }
    commands
}

/// Replaces `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and `${NAME:+ALTERNATIVE}`.
fn expand(word: &str, variables: &Variables) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut expanded, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (term, later) =
            braced.unwrap_or(after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())));
        let (name, operation) = term.split_at(term.find(|c| !is_name(c)).unwrap_or(term.len()));
        let value = match (variables.get(name), operation.split_at_checked(2)) {
            (Some(value), None | Some((":-", _))) => value.clone(),
            (None, Some((":-", other))) | (Some(_), Some((":+", other))) => expand(other, variables),
            _ => UNKNOWN.to_string(),
        };
        expanded.extend([before, &value]);
        rest = later;
        // A variable that is set to itself twice doubles with each line.
        if expanded.len() > MAX_WORD_BYTES {
            return UNKNOWN.to_string();
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn commands_of(text: &str) -> Vec<Vec<String>> {
        commands(text, Path::new("/etc/slurm/prolog"), &mut Variables::new())
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn a_call_is_found_however_it_is_spelt(
            before in r"(# gpuacct epilog\n|echo gpuacct epilog; |if true; then |exec |X=1 |)",
            program in r#"/etc/slurm/gpuacct|\$D/gpuacct|"\$\{D\}"/gpuacct|\$\{E:-\$D\}/gpuacct|"\$\(dirname "\$0"\)"/gpuacct"#,
            gap in "[ \t]{1,2}| \\\\\n",
            after in r"( \|\| true| # why|; fi| &|)",
        ) {
            let commands = commands_of(&format!("D='/etc/slurm'\n{before}{program}{gap}prolog{after}\n"));
            let calls: Vec<_> = commands.iter().filter(|words| words.concat().contains("gpuacct")).collect();
            prop_assert_eq!(calls, [&["/etc/slurm/gpuacct", "prolog"]]);
        }

        #[test]
        fn any_text_gives_words_of_bounded_length(text in r"(A=\$A\$A\$A\$A\$A\$A\$A\$A\n|A=é|[$\{\}():+\-#A é\n]){0,40}") {
            prop_assert!(commands_of(&text).concat().iter().all(|word| word.len() <= MAX_WORD_BYTES + text.len()));
        }
    }
}
