//! A child process that opens `/dev/kfd` for us, and hands over the descriptors of its events.
//!
//! KFD counts a process as its user until that process exits, even after it has closed the device.
//! While there is a user, no card can be repartitioned and the driver cannot be unloaded. The sampler
//! must therefore never open the device itself.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

/// `AMDKFD_IOC_SMI_EVENTS`, which takes a node's `gpu_id` and returns a descriptor, as two u32.
const SMI_EVENTS: libc::Ioctl = libc::_IOWR::<[u32; 2]>(b'K' as u32, 0x1f);
const ANSWER_WITHIN: Duration = Duration::from_millis(300);

/// The child lives until this is dropped, or until this process ends.
pub struct Holder {
    socket: UnixStream,
    pid: Pid,
}

impl Holder {
    pub fn start(gpu_ids: &[u32]) -> Option<Self> {
        let (socket, childs) = UnixStream::pair().ok()?;
        socket.set_read_timeout(Some(ANSWER_WITHIN)).ok()?;
        // SAFETY: the child makes only system calls. It neither allocates nor takes a lock.
        match unsafe { fork() }.ok()? {
            ForkResult::Child => hold(gpu_ids, &childs),
            ForkResult::Parent { child } => Some(Self { socket, pid: child }),
        }
    }

    /// The next node's `gpu_id` and descriptor. `None` after the last one.
    pub fn receive(&self) -> Option<(u32, File)> {
        let mut gpu_id = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut gpu_id)];
        rustix::net::recvmsg(&self.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
        match control.drain().next()? {
            RecvAncillaryMessage::ScmRights(mut fds) => {
                Some((u32::from_ne_bytes(gpu_id), fds.next()?.into()))
            }
            _ => None,
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        // A child that is stuck in the driver must not hold us up, so another thread waits for it.
        let pid = self.pid;
        let _ = std::thread::Builder::new().name("kfd-reaper".into()).spawn(move || waitpid(pid, None));
    }
}

/// The child's whole life.
fn hold(gpu_ids: &[u32], socket: &UnixStream) -> ! {
    // The parent's handlers would write to descriptors that mean something else here.
    let _ = SigSet::all().thread_block();
    // SAFETY: the child never returns to the code that owns the other descriptors.
    unsafe { close_fds::close_open_fds(0, &[socket.as_raw_fd()]) };
    // SAFETY: the path is a C string.
    let kfd = unsafe { libc::open(c"/dev/kfd".as_ptr(), libc::O_RDWR) };
    for gpu_id in gpu_ids {
        let mut arguments = [*gpu_id, 0];
        // SAFETY: this request reads and writes the eight bytes of `arguments`.
        if unsafe { libc::ioctl(kfd, SMI_EVENTS, arguments.as_mut_ptr()) } == 0 {
            // SAFETY: the kernel has just opened it, and it stays open until the child ends.
            let events = [unsafe { BorrowedFd::borrow_raw(arguments[1] as i32) }];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&events));
            let _ = rustix::net::sendmsg(
                socket,
                &[IoSlice::new(&gpu_id.to_ne_bytes())],
                &mut control,
                SendFlags::empty(),
            );
        }
    }
    let _ = socket.shutdown(Shutdown::Write);
    // This returns when the parent hangs up.
    let _ = rustix::io::read(socket, &mut [0]);
    // SAFETY: it ends the process without running the parent's destructors.
    unsafe { libc::_exit(0) }
}
