//! The ways in which a scheduler or a user names a GPU.

use serde::{Deserialize, Serialize};

use crate::{GpuIdentity, Vendor};

/// For boards, MIG slices and AMD's partitions. Hooks parse names before any driver is open.
const UUID_PREFIXES: [&str; 3] = ["GPU-", "MIG-", "XCP-"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuSelector {
    /// A UUID, or as much of its start as is unique.
    Uuid(String),
    /// The driver's number for a board.
    Index(u32),
    /// `/dev/nvidiaN`
    Minor(u32),
    Slice {
        minor: u32,
        gpu_instance: u32,
        compute_instance: u32,
    },
    /// A position in the order of Slurm's AutoDetect, in which a partitioned board counts as its slices.
    Detected(u32),
    /// The same, counting only the devices listed.
    DetectedAmong {
        position: u32,
        listed: Vec<GpuSelector>,
    },
    /// A position among the boards in the order of their device files.
    NthMinor(u32),
    /// `/dev/dri/renderDN`, which is an AMD board or one of its partitions.
    Render(u32),
    /// A position in the order of `AutoDetect=rsmi`. If any render minors are listed, only those count.
    DetectedAmd {
        position: u32,
        listed: Vec<u32>,
    },
    /// A name that cannot be looked up, with the reason.
    Unknown(String),
}

impl GpuSelector {
    /// Whether the name begins as some vendor's UUIDs do.
    pub fn is_uuid(name: &str) -> bool {
        UUID_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Parses a UUID or a number. `numbered` says what a number counts.
    pub fn parse(name: &str, numbered: impl FnOnce(u32) -> Self) -> Self {
        match name.parse() {
            Ok(number) => numbered(number),
            Err(_) if Self::is_uuid(name) => Self::Uuid(name.to_owned()),
            Err(_) => Self::Unknown(format!("{name:?} is neither a GPU's number nor its UUID")),
        }
    }

    /// Whether this UUID or device file is that of the device.
    pub fn names(&self, device: &GpuIdentity) -> bool {
        match (self, &device.mig) {
            (Self::Uuid(start), slice) => {
                // Drivers before 470 name a slice after its board and instances.
                let old_style = slice.as_ref().and_then(|slice| {
                    Some(format!(
                        "MIG-{}/{}/{}",
                        slice.board_uuid, slice.gpu_instance?, slice.compute_instance?
                    ))
                });
                old_style.as_ref() == Some(start)
                    || device.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(start))
            }
            (Self::Minor(minor), None) => device.minor == Some(*minor),
            (Self::Slice { minor, gpu_instance, compute_instance }, Some(slice)) => {
                (device.minor, slice.gpu_instance, slice.compute_instance)
                    == (Some(*minor), Some(*gpu_instance), Some(*compute_instance))
            }
            _ => false,
        }
    }

    /// The identity that the name alone gives, for a device that has not been found.
    pub fn known_identity(&self) -> GpuIdentity {
        let mut identity = GpuIdentity::default();
        match self {
            Self::Uuid(uuid) => identity.uuid = Some(uuid.clone()),
            Self::Index(index) => identity.index = Some(*index),
            Self::Minor(minor) | Self::Slice { minor, .. } => identity.minor = Some(*minor),
            Self::Render(minor) => (identity.vendor, identity.minor) = (Vendor::Amd, Some(*minor)),
            Self::DetectedAmd { .. } => identity.vendor = Vendor::Amd,
            Self::Detected(_) | Self::DetectedAmong { .. } | Self::NthMinor(_) | Self::Unknown(_) => {}
        }
        identity
    }

    /// The message for a device that the driver does not list.
    pub fn not_found(&self) -> String {
        let name = match self {
            Self::Unknown(why) => return why.clone(),
            Self::Uuid(uuid) => uuid.clone(),
            Self::Index(index) => format!("GPU {index}"),
            Self::Minor(minor) => format!("/dev/nvidia{minor}"),
            Self::Slice { minor, gpu_instance, .. } => {
                format!("MIG instance {gpu_instance} of /dev/nvidia{minor}")
            }
            Self::Render(minor) => format!("/dev/dri/renderD{minor}"),
            Self::Detected(position)
            | Self::DetectedAmong { position, .. }
            | Self::DetectedAmd { position, .. }
            | Self::NthMinor(position) => {
                format!("GRES index {position}")
            }
        };
        format!("the driver has no device for {name}")
    }
}
