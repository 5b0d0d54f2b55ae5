//! Reading the files that people write, and writing the ones that others watch.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// No configuration file comes near this; a device or a log named by mistake does.
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Decodes UTF-8, or whatever a byte-order mark announces.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(source)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let mut limited = decoded(File::open(path)?).take(MAX_TEXT_BYTES);
    let text = io::read_to_string(&mut limited)?;
    if limited.limit() == 0 {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(text)
}

/// Makes a directory and its missing parents, open to readers and closed to writers whatever the umask is.
pub fn create_dirs(dir: &Path) -> io::Result<()> {
    let missing: Vec<&Path> =
        dir.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists()).collect();
    if !missing.is_empty() {
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    }
    missing.into_iter().try_for_each(|made| {
        // A set-group-ID bit that it has inherited must stay.
        fs::set_permissions(made, Permissions::from_mode(made.metadata()?.permissions().mode() | 0o755))
    })
}

/// Replaces a file so that a reader sees all of the old one or all of the new one.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    draft_for(path, contents, mode)?.persist(path)?;
    Ok(())
}

/// The same, for a file that must survive a power cut once this has returned.
pub fn replace_durably(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let draft = draft_for(path, contents, mode)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn draft_for(path: &Path, contents: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let dir = path.parent().unwrap_or(Path::new("."));
    create_dirs(dir)?;
    // The draft's name matches nothing that node_exporter, dcgm-exporter or the sampler reads.
    // It must stay out of errors too, or the log could not tell that they repeat.
    let draft = tempfile::Builder::new().prefix(".gpuacct-").suffix(".tmp").tempfile_in(dir);
    let draft = draft.map_err(|error| io::Error::from(error.kind()))?;
    draft.as_file().write_all(contents)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    Ok(draft)
}
