//! The ways in which a scheduler or a user names a GPU.

use serde::{Deserialize, Serialize};

use super::{GpuError, Inventory};
use crate::summary::GpuIdentity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    /// A UUID, or as much of its start as is unique.
    Uuid(String),
    /// NVML's number of a board.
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
        listed: Vec<Claim>,
    },
    /// A position among the boards in the order of their device files.
    NthMinor(u32),
    /// Says why the name leads nowhere.
    Unknown(String),
}

type Boards<'a> = [&'a Result<Inventory, GpuError>];

impl Claim {
    /// A UUID as it stands, and a number through `numbered`.
    pub fn parse(name: &str, numbered: impl FnOnce(u32) -> Self) -> Self {
        match name.parse() {
            Ok(number) => numbered(number),
            Err(_) if name.starts_with("GPU-") || name.starts_with("MIG-") => Self::Uuid(name.to_owned()),
            Err(_) => Self::Unknown(format!("{name:?} is neither a GPU's number nor its UUID")),
        }
    }

    /// Finds the device among the boards, which are in NVML's order.
    ///
    /// The error is that of a board which could not be asked and may be the one meant.
    pub fn resolve(&self, boards: &Boards) -> Result<Option<GpuIdentity>, GpuError> {
        let failure = || boards.iter().find_map(|board| board.as_ref().err().cloned());
        let known = || boards.iter().filter_map(|board| board.as_ref().ok());
        let in_order = || {
            // Slurm sorts by a board's index, or a slice's within its board, then by file name.
            let mut devices: Vec<_> = (0..)
                .zip(boards)
                .flat_map(|(index, board)| match board {
                    Ok(inventory) if inventory.slices.is_empty() => vec![(index, Ok(&inventory.board))],
                    Ok(inventory) => (0..).zip(inventory.slices.iter().map(Ok)).collect(),
                    Err(error) => vec![(index, Err(error.clone()))],
                })
                .collect();
            devices.sort_by_key(|(place, device)| {
                (*place, device.as_ref().ok().and_then(|device| device.minor))
            });
            devices.into_iter().map(|(_, device)| device)
        };
        match self {
            Self::Unknown(_) => Ok(None),
            Self::Index(index) => {
                let board = boards.get(*index as usize).map(|board| (*board).clone());
                Ok(board.transpose()?.map(|inventory| inventory.board))
            }
            Self::Detected(position) => Ok(in_order().nth(*position as usize).transpose()?.cloned()),
            Self::DetectedAmong { position, listed } => {
                let is_listed = |device: &GpuIdentity| listed.iter().any(|claim| claim.names(device));
                let mut among =
                    in_order().filter(|device| device.as_ref().map_or(true, |device| is_listed(device)));
                Ok(among.nth(*position as usize).transpose()?.cloned())
            }
            Self::NthMinor(position) => {
                let mut minors: Vec<u32> = known().filter_map(|inventory| inventory.board.minor).collect();
                // The driver hands out the lowest free minor, so a board that does not answer fills a gap.
                let gaps = (0..).filter(|minor| !minors.contains(minor)).take(boards.len() - minors.len());
                minors.extend(gaps.collect::<Vec<_>>());
                minors.sort_unstable();
                minors.get(*position as usize).map_or(Ok(None), |minor| Self::Minor(*minor).resolve(boards))
            }
            Self::Uuid(_) | Self::Minor(_) | Self::Slice { .. } => {
                let devices =
                    known().flat_map(|inventory| std::iter::once(&inventory.board).chain(&inventory.slices));
                let mut named = devices.filter(|device| self.names(device));
                match (named.next(), named.next()) {
                    (Some(device), None) => Ok(Some(device.clone())),
                    _ => failure().map_or(Ok(None), Err),
                }
            }
        }
    }

    fn names(&self, device: &GpuIdentity) -> bool {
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

    /// What the name alone says of a device that was not found.
    pub fn known_identity(&self) -> GpuIdentity {
        let mut identity = GpuIdentity::default();
        match self {
            Self::Uuid(uuid) => identity.uuid = Some(uuid.clone()),
            Self::Index(index) => identity.index = Some(*index),
            Self::Minor(minor) | Self::Slice { minor, .. } => identity.minor = Some(*minor),
            Self::Detected(_) | Self::DetectedAmong { .. } | Self::NthMinor(_) | Self::Unknown(_) => {}
        }
        identity
    }

    /// Why a device that the driver does not list has no readings.
    pub fn not_found(&self) -> String {
        let name = match self {
            Self::Unknown(why) => return why.clone(),
            Self::Uuid(uuid) => uuid.clone(),
            Self::Index(index) => format!("GPU {index}"),
            Self::Minor(minor) => format!("/dev/nvidia{minor}"),
            Self::Slice { minor, gpu_instance, .. } => {
                format!("MIG instance {gpu_instance} of /dev/nvidia{minor}")
            }
            Self::Detected(position) | Self::DetectedAmong { position, .. } | Self::NthMinor(position) => {
                format!("GRES index {position}")
            }
        };
        format!("the driver has no device for {name}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Boards with these UUIDs, and `None` for one that is lost.
    fn boards(uuids: &[Option<String>]) -> Vec<Result<Inventory, GpuError>> {
        let board = |uuid: &Option<String>| {
            let board =
                GpuIdentity { uuid: Some(uuid.clone().ok_or(GpuError::Lost)?), ..GpuIdentity::default() };
            Ok(Inventory { board, ..Inventory::default() })
        };
        uuids.iter().map(board).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_name_finds_the_one_gpu_that_it_can_mean_or_none(
            uuids in prop::collection::vec(prop::option::weighted(0.9, "GPU-[ab]{3}"), 0..6),
            name in "GPU-[ab]{0,4}|[0-7]|-1|4294967296|\\PC{0,6}",
        ) {
            let boards = boards(&uuids);
            let meant: Vec<&String> = match name.parse::<u32>() {
                Ok(index) => uuids.get(index as usize).into_iter().flatten().collect(),
                Err(_) => uuids.iter().flatten().filter(|uuid| name.len() >= 4 && uuid.starts_with(&name)).collect(),
            };
            for numbered in [Claim::Index, Claim::Detected] {
                let outcome = Claim::parse(&name, numbered).resolve(&Vec::from_iter(&boards));
                prop_assert!(outcome.is_ok() || uuids.contains(&None));
                let found = outcome.ok().flatten().and_then(|gpu| gpu.uuid);
                prop_assert_eq!(found.as_ref(), meant.first().copied().filter(|_| meant.len() == 1));
            }
        }
    }
}
