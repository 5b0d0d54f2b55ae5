//! AMD's GPUs, read from the kernel's own files: `amdgpu`'s for the cards, and KFD's for their use.

mod board;
mod card;
mod events;
mod files;
mod kfd;
#[allow(unsafe_code)]
mod kfd_holder;
mod meter;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod visible;

use std::path::Path;

use card::{Card, Design};
use events::Listener;
pub(super) use events::announced;
use kfd::Kfd;
use model::device_status::System;
pub(super) use visible::visible;

use super::{Board, Driver, GpuError};

pub(super) struct AmdDriver {
    cards: Vec<Card>,
    /// The index of the first card among all of the node's boards.
    first_index: u32,
    version: Option<String>,
    kfd: Kfd,
    listener: Option<Listener>,
}

impl AmdDriver {
    /// Returns `None` if the node has no such card. The cards are numbered after those that
    /// `other_boards` counts. A Ryzen's own graphics is left out beside any of those.
    pub fn open(sys_root: &Path, other_boards: impl FnOnce() -> u32) -> Option<Self> {
        let mut cards = card::find(sys_root);
        cards.first()?;
        let first_index = other_boards();
        cards.retain(|card| first_index == 0 || !card.is_integrated);
        cards.first()?;
        let kfd = Kfd::new(sys_root);
        let gpu_ids = Vec::from_iter(kfd.topology().nodes.iter().filter_map(|node| node.gpu_id));
        // A driver that comes with the kernel has no version of its own.
        let of_kernel = || Some(nix::sys::utsname::uname().ok()?.release().to_string_lossy().into_owned());
        Some(Self {
            version: files::text(&sys_root.join("module/amdgpu/version")).or_else(of_kernel),
            listener: Listener::open(&gpu_ids),
            cards,
            first_index,
            kfd,
        })
    }

    pub fn first_index(&self) -> u32 {
        self.first_index
    }

    /// The other GPU in a card's package. The two are neighbours on the bus, so the pairs are
    /// unknown while one GPU is missing.
    fn partner(&self, card: &Card) -> Option<&Card> {
        let paired = || self.cards.iter().filter(|card| card.design == Design::Paired);
        paired().count().is_multiple_of(2).then_some(())?;
        paired().nth(paired().position(|other| other.address == card.address)? ^ 1)
    }
}

impl Driver for AmdDriver {
    fn board_count(&self) -> u32 {
        self.cards.len() as u32
    }

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        let card = &self.cards[index as usize];
        Ok(Box::new(board::AmdBoard::new(self, card, self.partner(card), self.first_index + index)))
    }

    fn system(&self) -> System {
        System { driver_version: self.version.clone(), ..System::default() }
    }
}
