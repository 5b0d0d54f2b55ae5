//! Finds the device that a selector names among the driver's boards.

use model::{GpuIdentity, GpuSelector};

use super::{GpuError, Inventory};

type Boards<'a> = [&'a Result<Inventory, GpuError>];

/// Finds the device among the boards, which are in NVML's order.
///
/// The error is that of a board which could not be asked and may be the one meant.
pub fn resolve(selector: &GpuSelector, boards: &Boards) -> Result<Option<GpuIdentity>, GpuError> {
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
        devices.sort_by_key(|(place, device)| (*place, device.as_ref().ok().and_then(|device| device.minor)));
        devices.into_iter().map(|(_, device)| device)
    };
    match selector {
        GpuSelector::Unknown(_) => Ok(None),
        GpuSelector::Index(index) => {
            let board = boards.get(*index as usize).map(|board| (*board).clone());
            Ok(board.transpose()?.map(|inventory| inventory.board))
        }
        GpuSelector::Detected(position) => Ok(in_order().nth(*position as usize).transpose()?.cloned()),
        GpuSelector::DetectedAmong { position, listed } => {
            let is_listed = |device: &GpuIdentity| listed.iter().any(|claim| claim.names(device));
            let mut among =
                in_order().filter(|device| device.as_ref().map_or(true, |device| is_listed(device)));
            Ok(among.nth(*position as usize).transpose()?.cloned())
        }
        GpuSelector::NthMinor(position) => {
            let mut minors: Vec<u32> = known().filter_map(|inventory| inventory.board.minor).collect();
            // The driver hands out the lowest free minor, so a board that does not answer fills a gap.
            let gaps = (0..).filter(|minor| !minors.contains(minor)).take(boards.len() - minors.len());
            minors.extend(gaps.collect::<Vec<_>>());
            minors.sort_unstable();
            minors
                .get(*position as usize)
                .map_or(Ok(None), |minor| resolve(&GpuSelector::Minor(*minor), boards))
        }
        GpuSelector::Uuid(_) | GpuSelector::Minor(_) | GpuSelector::Slice { .. } => {
            let devices =
                known().flat_map(|inventory| std::iter::once(&inventory.board).chain(&inventory.slices));
            let mut named = devices.filter(|device| selector.names(device));
            match (named.next(), named.next()) {
                (Some(device), None) => Ok(Some(device.clone())),
                _ => failure().map_or(Ok(None), Err),
            }
        }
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
        #![proptest_config(testkit::seeded_cases())]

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
            for numbered in [GpuSelector::Index, GpuSelector::Detected] {
                let outcome = resolve(&GpuSelector::parse(&name, numbered), &Vec::from_iter(&boards));
                prop_assert!(outcome.is_ok() || uuids.contains(&None));
                let found = outcome.ok().flatten().and_then(|gpu| gpu.uuid);
                prop_assert_eq!(found.as_ref(), meant.first().copied().filter(|_| meant.len() == 1));
            }
        }
    }
}
