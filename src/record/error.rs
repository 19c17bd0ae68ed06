//! Why there is no recording, and what to do about it.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::Pid;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    #[error(
        "this system forbids {call}, which recording needs ({})\n  \
         fix: in a container, use `docker run --cap-add=SYS_PTRACE` or a seccomp profile that allows {call}\n       \
         under Yama, run `sysctl kernel.yama.ptrace_scope=1`\n       \
         under SELinux, run `setsebool deny_ptrace off`\n       \
         under a debugger or `strace -f`, run profgen without it",
        errno.desc()
    )]
    Forbidden { call: &'static str, errno: Errno },

    #[error(
        "cannot attach to process {process} ({})\n  \
         fix: run profgen as root, or as the user who owns the process\n       \
         under Yama, that user needs `sysctl kernel.yama.ptrace_scope=0`\n       \
         in a container, use `docker run --cap-add=SYS_PTRACE`\n       \
         under SELinux, run `setsebool deny_ptrace off`",
        errno.desc()
    )]
    CannotAttach { process: Pid, errno: Errno },

    #[error("process {process} is already traced by {tracer}\n  fix: end that debugger or recorder first")]
    AlreadyTraced { process: Pid, tracer: Pid },

    #[error("no process {0} is running\n  fix: give its number as `ps` shows it here, in the same container")]
    NoSuchProcess(Pid),

    #[error("/proc does not show this process, so threads cannot be found\n  fix: mount /proc for this PID namespace")]
    NoProcFilesystem,

    #[error("cannot prepare to run ahead of the program: {0}\n  fix: use a machine with XSAVE and executable memfds")]
    Lookahead(io::Error),

    #[error("cannot run {}: {cause}\n  fix: give an executable's path, as in ./app", program.display())]
    Start { program: PathBuf, cause: io::Error },

    #[error("cannot write {}: {cause}\n  fix: choose another output file", path.display())]
    Output { path: PathBuf, cause: io::Error },

    #[error("cannot supervise the program: {0}")]
    Supervise(#[from] Errno),
}
