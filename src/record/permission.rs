//! Finds out whether this system lets the recorder inspect a process, before anything has been started or stopped.

use std::fs::{self, File};
use std::io::IoSliceMut;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, getpid};
use procfs::process::Status;

use super::task::TaskId;
use super::{RecordError, sys};

/// Fails if `/proc` is missing, or is that of another PID namespace.
pub(super) fn check_proc_filesystem() -> Result<(), RecordError> {
    match fs::read_link("/proc/self") {
        Ok(own) if own == *getpid().to_string() => Ok(()),
        _ => Err(RecordError::NoProcFilesystem),
    }
}

pub(super) fn check_children() -> Result<(), RecordError> {
    sys::with_idle_child(|child| {
        let forbidden = |call, errno| RecordError::Forbidden { call, errno };
        ptrace::seize(child, ptrace::Options::empty()).map_err(|errno| forbidden("ptrace", errno))?;
        // The child is a fork, so it has this variable at the same address.
        let mut byte = [0];
        let remote = RemoteIoVec { base: byte.as_ptr().addr(), len: 1 };
        process_vm_readv(child, &mut [IoSliceMut::new(&mut byte)], &[remote])
            .map_err(|errno| forbidden("process_vm_readv", errno))?;
        Ok(())
    })?
}

/// Returns the process that has the number `id`, or a thread with that number.
pub(super) fn check_running(id: Pid) -> Result<Pid, RecordError> {
    let status: Status = TaskId::leader(id).read("status").ok_or(RecordError::NoSuchProcess(id))?;
    let process = Pid::from_raw(status.tgid);
    let task = TaskId::any_alive_in(process).ok_or(RecordError::NoSuchProcess(id))?;
    if status.tracerpid != 0 {
        return Err(RecordError::AlreadyTraced { process, tracer: Pid::from_raw(status.tracerpid) });
    }

    // Attaching does not stop a thread, and neither does the end of the thread that attached.
    let attaching = std::thread::spawn(move || ptrace::seize(task.thread, ptrace::Options::empty()));
    let refused = |errno| RecordError::CannotAttach { process, errno };
    attaching.join().unwrap_or(Err(Errno::UnknownErrno)).map_err(refused)?;
    File::open(format!("/proc/{}/mem", task.thread)).map_err(|_| refused(Errno::EACCES))?;
    Ok(process)
}
