//! How many bytes a call moved for this rank.
//!
//! MPI ignores some arguments, such as the send type beside `MPI_IN_PLACE` or the receive type away from
//! the root. They may hold anything, and asking for their size would abort the program. So only arguments
//! that are significant on this rank are looked at. Special ranks are negative in every implementation.

use std::ffi::c_int;

use gpuacct_symbol::Symbol;

/// An argument, as it is passed in a register or on the stack.
pub type Word = usize;

/// The language binding of a call, which decides how its arguments are read. The methods may be given only
/// the arguments of a call that has succeeded.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    C,
    /// The `_c` functions of MPI 4, whose counts have 64 bits.
    LargeCount,
    Fortran,
}

/// An MPI function that returns one number about a handle.
struct Query {
    c: Symbol,
    fortran: Symbol,
}

const fn query(c: &'static str, fortran: &'static str) -> Query {
    Query { c: Symbol::new(c), fortran: Symbol::new(fortran) }
}

static TYPE_SIZE: Query = query("PMPI_Type_size_x\0", "pmpi_type_size_x_\0");
static RANK: Query = query("PMPI_Comm_rank\0", "pmpi_comm_rank_\0");
static SIZE: Query = query("PMPI_Comm_size\0", "pmpi_comm_size_\0");
static IS_INTER: Query = query("PMPI_Comm_test_inter\0", "pmpi_comm_test_inter_\0");
static REMOTE_SIZE: Query = query("PMPI_Comm_remote_size\0", "pmpi_comm_remote_size_\0");

const _: () = assert!(cfg!(target_endian = "little"), "an int is written into the low half of a zeroed u64");

impl Binding {
    fn ask(self, query: &Query, handle: Word) -> Option<u64> {
        let mut answer = 0;
        let mut status = 0;
        if self == Self::Fortran {
            // SAFETY: this is its signature, with room for the widest answer.
            let call = unsafe { query.fortran.get::<extern "C" fn(Word, &mut u64, &mut u64)>() }?;
            call(handle, &mut answer, &mut status);
        } else {
            // SAFETY: as above.
            let call = unsafe { query.c.get::<extern "C" fn(Word, &mut u64) -> c_int>() }?;
            status = call(handle, &mut answer) as u64;
        }
        (status == 0).then_some(answer)
    }

    /// Reads an integer argument. Returns `None` if it is negative.
    fn number(self, argument: Word) -> Option<u64> {
        let number = if self == Self::Fortran { item(argument, 0)? } else { argument as c_int };
        number.try_into().ok()
    }

    fn size_of(self, count: u64, datatype: Word) -> Option<u64> {
        (count > 0).then(|| self.ask(&TYPE_SIZE, datatype))??.checked_mul(count)
    }

    pub fn buffer(self, count: Word, datatype: Word) -> Option<u64> {
        self.size_of(if self == Self::LargeCount { count as u64 } else { self.number(count)? }, datatype)
    }

    /// The size of a buffer that goes to or from `peer`. It is `None` for `MPI_PROC_NULL` and `MPI_ROOT`.
    pub fn to_peer(self, peer: Word, count: Word, datatype: Word) -> Option<u64> {
        self.number(peer).and_then(|_| self.buffer(count, datatype))
    }

    fn is_inter(self, comm: Word) -> bool {
        self.ask(&IS_INTER, comm) != Some(0)
    }

    fn peers(self, comm: Word) -> Option<u64> {
        self.ask(if self.is_inter(comm) { &REMOTE_SIZE } else { &SIZE }, comm)
    }

    /// Whether this rank is the root. It is `None` for the special roots of an intercommunicator.
    pub fn is_root(self, root: Word, comm: Word) -> Option<bool> {
        Some(Some(self.number(root)?) == self.ask(&RANK, comm) && !self.is_inter(comm))
    }

    /// The size of one equal block for every peer.
    pub fn blocks(self, count: Word, datatype: Word, comm: Word) -> Option<u64> {
        self.buffer(count, datatype)?.checked_mul(self.peers(comm)?)
    }

    /// The size of all the peers' blocks, from an array of counts.
    pub fn all_blocks(self, counts: Word, datatype: Word, comm: Word) -> Option<u64> {
        self.size_of(
            (0..self.peers(comm)?).filter_map(|peer| u64::try_from(item(counts, peer)?).ok()).sum(),
            datatype,
        )
    }

    /// The size of this rank's block, from an array of counts.
    pub fn own_block(self, counts: Word, datatype: Word, comm: Word) -> Option<u64> {
        let rank = self.ask(&RANK, comm).filter(|_| !self.is_inter(comm))?;
        self.size_of(item(counts, rank)?.try_into().ok()?, datatype)
    }
}

fn item(array: Word, index: u64) -> Option<c_int> {
    let array = std::ptr::with_exposed_provenance::<c_int>(array);
    // SAFETY: MPI has just accepted this array, as having an item for each rank.
    (!array.is_null()).then(|| unsafe { *array.add(index as usize) })
}
