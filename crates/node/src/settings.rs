//! Loading the configuration for hooks and the sampler, so that a typo in it loses no job.

use std::path::{Path, PathBuf};
use std::{fs, io};

use config::Config;
use sys::files;

use crate::ipc::runtime_dir::RuntimeDir;

/// Loads the configuration, and lists what is wrong with it.
///
/// A broken file is tried again without the settings that a node does not need. If that fails too,
/// the settings with which a sampler last started take its place.
pub fn load(named: Option<&Path>) -> (Option<Config>, Vec<String>) {
    let error = match Config::load(named) {
        Ok(config) => {
            let problems = config.unknown_keys.clone();
            return (Some(config), problems);
        }
        Err(error) => error,
    };
    let (config, remedy) = match Config::load_node_settings(named) {
        Ok(config) => (config, "the node's own settings"),
        Err(_) => match remembered(named) {
            Some(config) => (config, "the last sound settings"),
            None => return (None, vec![error.to_string()]),
        },
    };
    (Some(config), vec![format!("{error}; going on with {remedy}")])
}

/// Keeps a sampler's settings in the runtime directory, in case their file is broken later.
pub fn remember(runtime: &RuntimeDir, config: &Config) -> io::Result<()> {
    files::replace(&runtime.config_file(), &serde_json::to_vec(&(&config.path, config))?, 0o600)
}

fn remembered(named: Option<&Path>) -> Option<Config> {
    let runtime = RuntimeDir::new(&Config::runtime_dir_of_broken_file(named)?);
    let (path, config): (Option<PathBuf>, Config) =
        serde_json::from_slice(&fs::read(runtime.config_file()).ok()?).ok()?;
    // Settings that came from no file stand for the default one.
    let is_of_this_file = named.is_none_or(|named| std::path::absolute(named).ok() == path);
    is_of_this_file.then_some(Config { path, ..config })
}
