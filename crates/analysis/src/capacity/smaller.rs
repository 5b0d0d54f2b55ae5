//! How much of a model's time would have fitted into the memory of a smaller card or a slice.

use model::{Vendor, names_model};

use super::Load;

/// Common cards, with the gigabytes that they are sold as.
const CARDS: [(&str, u32); 5] = [("T4", 16), ("L4", 24), ("A100", 40), ("L40S", 48), ("H100", 80)];
const AMD_CARDS: [(&str, u32); 3] = [("MI100", 32), ("MI210", 64), ("MI300X", 192)];
/// AMD's models with eight dies, and the modes that divide them into so many partitions.
const PARTITIONABLE: [&str; 4] = ["MI300X", "MI325X", "MI350X", "MI355X"];
const PARTITIONS: [(&str, u32); 2] = [("CPX", 8), ("DPX", 2)];
/// The models that have MIG.
const SLICEABLE: [&str; 7] = ["A30", "A100", "A800", "H100", "H800", "H200", "B200"];
/// By the least gigabytes of a board, those of its profiles with one, two and three compute slices.
const PROFILES: [(u32, &[u32]); 6] = [
    (170, &[23, 45, 90]),
    (130, &[18, 35, 71]),
    (92, &[12, 24, 47]),
    (70, &[10, 20, 40]),
    (35, &[5, 10, 20]),
    (20, &[6, 12]),
];
/// A card with more than this share of another's memory is of the same size.
const SMALLER: f64 = 0.85;

pub struct Fit {
    /// A card's name, a MIG profile's, or a mode of partitioning.
    pub name: String,
    pub vendor: Vendor,
    pub is_slice: bool,
    pub gigabytes: u32,
    /// The allocated time of the attempts whose memory fits.
    pub gpu_seconds: f64,
    /// Of that, the time of those that also left their GPUs idle for over half of it.
    pub light_gpu_seconds: f64,
}

impl Load {
    /// The model's own slices and then its vendor's other cards, each from the smallest. Empty if no demand is known.
    pub fn fits(&self, model: &str) -> Vec<Fit> {
        let own = self.demands.keys().map(|demand| demand.card_gigabytes).max().unwrap_or(0);
        let is_sliceable = SLICEABLE.iter().any(|name| names_model(name, model));
        let profiles = PROFILES.iter().find(|(least, _)| is_sliceable && own >= *least);
        let slices = (1..).zip(profiles.map_or(&[][..], |(_, sizes)| sizes));
        let slices = slices.map(|(slices, gigabytes)| (format!("{slices}g.{gigabytes}gb"), true, *gigabytes));
        let partitions = PARTITIONS
            .into_iter()
            .filter(|_| own > 0 && PARTITIONABLE.iter().any(|name| names_model(name, model)));
        // A card that is sold as 192 GB has 192 GiB, and its partitions are named likewise.
        let as_sold = |count| (f64::from(own) * 1e9 / f64::from(1 << 30) / f64::from(count)).round() as u32;
        let slices = slices.chain(partitions.map(|(mode, count)| (mode.to_owned(), true, as_sold(count))));
        let is_amd = ["AMD", "Radeon", "Instinct"].iter().any(|word| names_model(word, model));
        let (vendor, cards) =
            if is_amd { (Vendor::Amd, &AMD_CARDS[..]) } else { (Vendor::Nvidia, &CARDS[..]) };
        let cards =
            cards.iter().copied().filter(|(_, gigabytes)| f64::from(*gigabytes) < SMALLER * f64::from(own));
        let fit = |(name, is_slice, gigabytes)| {
            let seconds = |may_be_busy: bool| {
                let fitting = self.demands.iter().filter(|(demand, _)| demand.needed_gigabytes <= gigabytes);
                fitting
                    .filter(|(demand, _)| may_be_busy || !demand.is_busy)
                    .fold(0.0, |sum, (_, seconds)| sum + seconds)
            };
            Fit {
                name,
                vendor,
                is_slice,
                gigabytes,
                gpu_seconds: seconds(true),
                light_gpu_seconds: seconds(false),
            }
        };
        slices.chain(cards.map(|(name, gigabytes)| (name.to_owned(), false, gigabytes))).map(fit).collect()
    }
}
