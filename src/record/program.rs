//! Starts the program, and stands in for it towards whoever started the recorder.

use std::ffi::{OsStr, OsString};
use std::io::IoSliceMut;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::{prctl, ptrace};
use nix::unistd::Pid;

use super::RecordError;
use super::sys::{self, Ending};
use super::tasks::Tasks;

/// The signals with which one process controls another.
const FORWARDED: [Signal; 7] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]
};

/// The process that the recorder started.
pub(super) struct Program {
    pub process: Pid,
    awaited: SigSet,
}

impl Program {
    pub fn start(name: &OsStr, arguments: &[OsString]) -> Result<Self, RecordError> {
        let mut command = Command::new(name);
        // With `SIGXFSZ` blocked, a recording that outgrows `ulimit -f` is an error like a full disk.
        let awaited: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
        sys::take_over_signals(&awaited, command.args(arguments))?;
        // Orphans stay descendants of the recorder, which is how it finds them and why Yama lets it attach.
        prctl::set_child_subreaper(true)?;
        let child = command.spawn().map_err(|cause| RecordError::Start { program: name.into(), cause })?;
        Ok(Self { process: Pid::from_raw(child.id() as i32), awaited })
    }

    /// Sleeps until a child has news, a signal arrives or `timeout` has passed.
    pub fn wait(&self, timeout: Duration, tasks: &Tasks) {
        // The terminal's signals and the program's own go to the whole process group, so the program has those already.
        if let Some((signal, Some(sender))) = sys::wait_for_signal(&self.awaited, timeout)
            && FORWARDED.contains(&signal)
            && !tasks.owns(sender)
        {
            // If the program has just ended, that is the next event.
            let _ = kill(self.process, signal);
        }
    }
}

/// The files that a command's words name, with links resolved. The program may be found through `PATH`.
pub(super) fn files_of(command: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let programs = folders.into_iter().map(|folder| folder.join(&command[0]));
    command.iter().map(PathBuf::from).chain(programs).filter_map(|path| path.canonicalize().ok())
}

/// Ends the recorder as the program ended. A shell needs that to tell that Ctrl-C should end its script.
pub(super) fn imitate(ending: Ending) -> ExitCode {
    match ending {
        Ending::Exited(code) => code.into(),
        Ending::Killed(signal) => {
            sys::die_of(signal);
            (128 + signal as u8).into()
        }
    }
}

/// Fails, before the program has done anything, if this system does not let the recorder inspect its children.
pub(super) fn check_permission() -> Result<(), RecordError> {
    let inspect = |child| {
        ptrace::seize(child, ptrace::Options::empty()).map_err(|errno| ("ptrace", errno))?;
        // The child is a fork, so it has this variable at the same address.
        let mut byte = [0];
        let remote = RemoteIoVec { base: byte.as_ptr().addr(), len: 1 };
        process_vm_readv(child, &mut [IoSliceMut::new(&mut byte)], &[remote])
            .map_err(|errno| ("process_vm_readv", errno))
    };
    sys::with_idle_child(inspect)?.map(drop).map_err(|(call, errno)| RecordError::Forbidden { call, errno })
}
