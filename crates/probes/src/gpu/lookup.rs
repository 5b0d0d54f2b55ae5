//! Finds the device that a selector names among the driver's boards.

use model::{GpuIdentity, GpuSelector, Vendor};

use super::{Boards, GpuError, Inventory, by_vendor};

/// A board that may be the one meant could not be asked.
#[derive(Clone, Debug, PartialEq)]
pub struct LookupError {
    pub error: GpuError,
    /// The index of that board, unless several have failed and any of them may be meant.
    pub board: Option<u32>,
}

/// Finds the device among the boards, which are in the driver's order.
pub fn resolve(selector: &GpuSelector, all: &Boards) -> Result<Option<GpuIdentity>, LookupError> {
    let (nvidia, amd) = by_vendor(all);
    let boards = if matches!(selector, GpuSelector::Uuid(_) | GpuSelector::Index(_)) { all } else { nvidia };
    let known = || boards.iter().flatten();
    match selector {
        GpuSelector::Render(minor) => match nth_of_amd(amd, &[*minor], 0) {
            None => await_amd(all).map(|()| None),
            device => Ok(device),
        },
        GpuSelector::DetectedAmd { position, listed } => {
            await_amd(all).map(|()| nth_of_amd(amd, listed, *position))
        }
        // Where gres.conf names no vendor, a node with only AMD's boards means those.
        GpuSelector::Detected(position) if nvidia.is_empty() => {
            await_amd(all).map(|()| nth_of_amd(amd, &[], *position))
        }
        GpuSelector::Unknown(_) => Ok(None),
        GpuSelector::Index(index) => match boards.get(*index as usize) {
            Some(Err(error)) => Err(LookupError { error: error.clone(), board: Some(*index) }),
            board => Ok(board.into_iter().flatten().next().map(|inventory| inventory.board.clone())),
        },
        GpuSelector::Detected(position) => {
            Ok(in_detected_order(boards).nth(*position as usize).transpose()?.cloned())
        }
        GpuSelector::DetectedAmong { position, listed } => {
            let is_listed = |device: &GpuIdentity| listed.iter().any(|selector| selector.names(device));
            let mut among = in_detected_order(boards)
                .filter(|device| device.as_ref().map_or(true, |device| is_listed(device)));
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
            let mut named = known().flat_map(Inventory::devices).filter(|device| selector.names(device));
            if let (Some(device), None) = (named.next(), named.next()) {
                return Ok(Some(device.clone()));
            }
            let mut failed =
                (0..).zip(boards).filter_map(|(index, board)| Some((index, board.as_ref().err()?)));
            failed.next().map_or(Ok(None), |(index, error)| {
                Err(LookupError { error: error.clone(), board: failed.next().is_none().then_some(index) })
            })
        }
    }
}

/// Fails while a board that may be AMD's has not answered, because it would shift the others' positions.
fn await_amd(boards: &Boards) -> Result<(), LookupError> {
    let is_nvidia =
        |board: &&Result<Inventory, _>| board.as_ref().is_ok_and(|own| own.board.vendor == Vendor::Nvidia);
    let mut after_nvidia = boards.iter().rev().take_while(|board| !is_nvidia(board));
    match after_nvidia.any(|board| *board == Err(GpuError::Unresponsive)) {
        true => Err(LookupError { error: GpuError::Unresponsive, board: None }),
        false => Ok(()),
    }
}

/// The device at a position among those with the `listed` render minors, or among all if none is listed.
/// Slurm has them in the boards' order, with a partitioned board counting as its partitions.
fn nth_of_amd(boards: &Boards, listed: &[u32], position: u32) -> Option<GpuIdentity> {
    let is_listed =
        |device: &&GpuIdentity| listed.is_empty() || device.minor.is_some_and(|own| listed.contains(&own));
    boards
        .iter()
        .flatten()
        .flat_map(Inventory::usable_devices)
        .filter(is_listed)
        .nth(position as usize)
        .cloned()
}

/// NVIDIA's devices as Slurm's AutoDetect sorts them: by a board's index, or a slice's within its board,
/// and then by device file. A board that has failed counts as one device.
fn in_detected_order(boards: &Boards) -> impl Iterator<Item = Result<&GpuIdentity, LookupError>> {
    let mut devices: Vec<_> = (0..)
        .zip(boards)
        .flat_map(|(index, board)| match board {
            Ok(inventory) if inventory.slices.is_empty() => vec![(index, Ok(&inventory.board))],
            Ok(inventory) => (0..).zip(inventory.slices.iter().map(Ok)).collect(),
            Err(error) => vec![(index, Err(LookupError { error: error.clone(), board: Some(index) }))],
        })
        .collect();
    devices.sort_by_key(|(place, device)| (*place, device.as_ref().ok().and_then(|device| device.minor)));
    devices.into_iter().map(|(_, device)| device)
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

    #[test]
    fn an_error_names_the_failed_board_where_only_one_can_be_meant() {
        let sound = Some("GPU-a".to_owned());
        let one_lost = boards(&[sound.clone(), None]);
        let two_lost = boards(&[sound, None, None]);
        let failed = |selector, boards| resolve(&selector, boards).unwrap_err().board;
        assert_eq!(failed(GpuSelector::Minor(1), &one_lost), Some(1));
        assert_eq!(failed(GpuSelector::Minor(1), &two_lost), None);
        assert_eq!(failed(GpuSelector::Index(1), &two_lost), Some(1));
        assert_eq!(failed(GpuSelector::Detected(2), &two_lost), Some(2));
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
                let outcome = resolve(&GpuSelector::parse(&name, numbered), &boards);
                prop_assert!(outcome.is_ok() || uuids.contains(&None));
                let found = outcome.ok().flatten().and_then(|gpu| gpu.uuid);
                prop_assert_eq!(found.as_ref(), meant.first().copied().filter(|_| meant.len() == 1));
            }
        }
    }
}
