//! The XIDs in the kernel's log. NVML has no event for some of the gravest, such as 79 and 119.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Xid;

/// `/dev/kmsg` refuses a read that is too small for its next record.
const BUFFER_BYTES: usize = 16 << 10;
/// The rest of a flood waits for the next reading.
const MAX_LINES_PER_READING: usize = 16_384;

/// A PCI domain, bus and device. NVML and the kernel write them with different widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress([u32; 3]);

impl PciAddress {
    /// Takes `00000000:3B:00.0` as well as `0000:3b:00`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }
}

/// A reader that never blocks, so that it still works while the driver hangs.
pub struct KernelLog {
    reader: BufReader<File>,
    /// As much of the next line as has been written.
    line: Vec<u8>,
}

impl KernelLog {
    /// Opens the log at its end.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let can_seek = file.seek(SeekFrom::End(0)).is_ok();
        let mut log = Self { reader: BufReader::with_capacity(BUFFER_BYTES, file), line: Vec::new() };
        if !can_seek {
            log.read();
        }
        Ok(log)
    }

    /// Returns the XIDs logged since the last call, each with the address of its board.
    pub(super) fn read(&mut self) -> Vec<(PciAddress, Xid)> {
        let mut xids = Vec::new();
        for _ in 0..MAX_LINES_PER_READING {
            match self.reader.read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => {
                    xids.extend(parse(&String::from_utf8_lossy(&self.line)));
                    self.line.clear();
                }
                // The kernel has overwritten unread records, and goes on with the oldest that is left.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                _ => break,
            }
        }
        xids
    }
}

/// Reads `4,1021,5140900,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 31, pid=7, name=a, ...`.
fn parse(line: &str) -> Option<(PciAddress, Xid)> {
    let (header, rest) = line.split_once("NVRM: Xid (")?;
    // Other messages quote text of a user's choice, such as a file's name.
    if header.split_once(';').is_some_and(|(_, other_message)| !other_message.is_empty()) {
        return None;
    }
    let (place, rest) = rest.split_once("): ")?;
    let (code, details) = rest.split_once(',')?;
    let instance = |label| place.split(' ').find_map(|word| word.strip_prefix(label)?.parse().ok());
    // From the end, because the process's name comes first.
    let severity = details.split(' ').rfind(|word| ["Fatal", "Nonfatal"].contains(word));
    let xid = Xid {
        code: code.parse().ok()?,
        gpu_instance: instance("GPU-I:"),
        compute_instance: instance("GPU-CI:"),
        is_fatal: severity.map(|word| word == "Fatal"),
    };
    Some((PciAddress::parse(place.trim_start_matches("PCI:").split(' ').next()?)?, xid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_address_code_instances_and_severity() {
        let of = |text: &str| parse(&format!("4,1021,5140900,-;NVRM: Xid {text}\n"));
        let address = PciAddress::parse("00000018:3B:00.0").unwrap();
        let lost = of("(PCI:0018:3b:00): 79, GPU has fallen off the bus.");
        assert_eq!(lost, Some((address, Xid { code: 79, ..Xid::default() })));
        let (_, fault) = of("(PCI:0018:3b:00 GPU-I:05 GPU-CI:01): 31, pid=7, name=a, MMU Fault").unwrap();
        assert_eq!((fault.code, fault.gpu_instance, fault.compute_instance), (31, Some(5), Some(1)));
        // An H200's, after a kernel's failed assertion.
        let (_, stopped) = of("(PCI:0000:00:06): 43, pid=1450, name=python3, channel 0x0000000a").unwrap();
        assert_eq!(stopped, Xid { code: 43, ..Xid::default() });
        let link = |text| of(&format!("(PCI:0018:3b:00): 145, {text} XC0 i0 Link 00")).unwrap().1.is_fatal;
        assert_eq!(link("RLW_REMAP Fatal"), Some(true));
        assert_eq!(link("pid=7, name=a Fatal b, RLW_RXPIPE Nonfatal"), Some(false));
    }

    #[test]
    fn other_lines_give_nothing_even_where_they_quote_an_xid() {
        for line in [
            "6,7,8,-;nfs: no file 1;NVRM: Xid (PCI:0000:3b:00): 79, x",
            "3,7,8,-;nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 12028, Non-fatal",
            "4,7,8,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
            "4,7,8,-;NVRM: Xid (PCI:0000:3b): 79, x",
            " SUBSYSTEM=pci",
        ] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
