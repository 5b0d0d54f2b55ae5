//! The files that libgpuacct writes, and readers for them.
//!
//! The files belong to a user, may change while they are read, and may hold anything. The readers
//! never map them, never panic, and allocate no more than the limits in [`layout`] allow. Text is
//! cut to length and made valid UTF-8, but may hold control characters.
#![forbid(unsafe_code)]

mod header;
pub mod launcher;
pub mod layout;
pub mod rank;
mod source;
#[cfg(test)]
mod tests;
pub mod trace;

pub use header::{Dropped, Process};
pub use source::Source;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a {0} file of libgpuacct")]
    Foreign(&'static str),
    #[error("it has format version {0}, and this gpuacct reads up to version {max}", max = layout::VERSION)]
    Newer(u64),
    #[error("it is cut short")]
    Truncated,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Declares an enumeration with the numbers that stand for it in files and in the C interface.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant = $number,)* }

        impl $name {
            #[inline]
            pub fn from_number(number: u64) -> Option<Self> {
                match number { $($number => Some(Self::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

numbered! {
    /// The interface through which a timer was named.
    TimerKind {
        User = 1 "region",
        Nvtx = 2 "nvtx",
        Kokkos = 3 "kokkos",
        Mpi = 4 "mpi",
        Roctx = 5 "roctx",
    }
}

impl TimerKind {
    /// Whether its timers are a framework's ranges, which can have any number of names and need not nest.
    pub fn is_framework(self) -> bool {
        matches!(self, Self::Nvtx | Self::Roctx | Self::Kokkos)
    }
}

numbered! {
    /// What a traced event stands for.
    EventKind {
        Init = 1 "init",
        DefineComponent = 2 "define_component",
        SyncDefinitions = 3 "sync_definitions",
        EndDefinitions = 4 "end_definitions",
        Finalize = 5 "finalize",
        Get = 6 "get",
        AsyncGet = 7 "async_get",
        Put = 8 "put",
        Region = 9 "region",
        Update = 10 "update",
        Wait = 11 "wait",
    }
}
