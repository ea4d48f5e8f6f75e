//! The processes that a rank starts, none of which may outlive its case.
//!
//! `mpirun` and `torchrun` put their workers into process groups and sessions of their own, so no
//! signal to a group reaches them all. The rank adopts every orphan below it instead, and finds
//! them by their parents.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

/// How long a launcher gets to end its workers on other nodes. With the time to die of SIGKILL,
/// it is less than the parent's patience with this process.
const GRACE: Duration = Duration::from_millis(2500);
const DYING: Duration = Duration::from_millis(1000);
/// How long the helpers of a command that has ended get to follow it by themselves.
const SETTLING: Duration = Duration::from_millis(100);
/// Leads the group, and ends it if this process is killed outright, which closes its input.
const SENTINEL: &str =
    "trap '' TERM INT HUP; echo; read -r _ || { kill -s TERM 0; sleep 3; kill -s KILL 0; }";

/// The command that runs, if one does. Whoever ends this process keeps the lock, so that the
/// command's death is not taken for its own doing, and no other is started.
static RUNNING: Mutex<Option<Running>> = Mutex::new(None);

struct Running {
    sentinel: Pid,
    /// Adds what is known of the command to the cause of its end.
    explain: Box<dyn Fn(&str) -> String + Send>,
}

fn running() -> MutexGuard<'static, Option<Running>> {
    RUNNING.lock().unwrap_or_else(|held| held.into_inner())
}

/// How a command ended.
pub(crate) struct Ended {
    pub(crate) status: WaitStatus,
    /// From just before it was started until its own process was gone.
    pub(crate) took: Duration,
    /// Whether it left processes behind, which have been ended since.
    pub(crate) left_strays: bool,
}

/// Runs the command, and then ends whatever it left behind. `explain` is for [`abandon`].
pub(crate) fn run(
    mut command: Command,
    explain: impl Fn(&str) -> String + Send + 'static,
) -> Result<Ended> {
    static WATCH: Once = Once::new();
    WATCH.call_once(end_on_signals);
    nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
    let mut known = running();
    let mut sentinel = start_sentinel().context("cannot start /bin/sh")?;
    *known = Some(Running {
        sentinel: pid(&sentinel),
        explain: Box::new(explain),
    });
    command.process_group(pid(&sentinel).as_raw());

    let start = Instant::now();
    let child = command.spawn();
    drop(known);
    let status = child.and_then(|child| Ok(wait_for(pid(&child))?));
    let took = start.elapsed();

    let mut known = running();
    // If the command has killed its whole group, the sentinel is gone already.
    if let Ok(None) = sentinel.try_wait() {
        sentinel.kill().and_then(|()| sentinel.wait())?;
    }
    let left_strays = !within(SETTLING, is_childless);
    if left_strays {
        end_descendants(None);
        is_childless();
    }
    *known = None;
    Ok(Ended {
        status: status.context("cannot run the command")?,
        took,
        left_strays,
    })
}

/// Ends the running command from another thread, which makes [`run`] return.
pub(crate) fn interrupt() {
    if let Some(command) = &*running() {
        end_descendants(Some(command.sentinel));
    }
}

/// Ends the running command, if there is one, for a process that is about to exit. Returns
/// `cause`, with what is known of the command.
pub(super) fn abandon(cause: &str) -> String {
    // A thread that panics may hold the lock itself. The sentinel takes over.
    if std::thread::panicking() {
        return cause.to_owned();
    }
    let known = running();
    let text = known.as_ref().map(|command| {
        // First, since a launcher says much as it goes down.
        let text = (command.explain)(cause);
        end_descendants(Some(command.sentinel));
        let _ = kill(command.sentinel, Signal::SIGKILL);
        within(DYING, is_childless);
        text
    });
    std::mem::forget(known);
    text.unwrap_or_else(|| cause.to_owned())
}

fn end_on_signals() {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1]).expect("these can be caught");
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            abandon("");
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

/// Returns once it is idle, so that its start does not share the machine with the command.
fn start_sentinel() -> std::io::Result<Child> {
    let mut sentinel = Command::new("/bin/sh")
        .args(["-c", SENTINEL])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let ready = sentinel.stdout.as_mut().expect("it is piped");
    ready.read_exact(&mut [0])?;
    Ok(sentinel)
}

/// Reaps adopted orphans meanwhile, since the command may be waiting for one to vanish.
fn wait_for(child: Pid) -> nix::Result<WaitStatus> {
    loop {
        match waitpid(None, None) {
            Ok(status) if status.pid() == Some(child) => return Ok(status),
            Ok(_) | Err(Errno::EINTR) => {}
            // Some process died of a real-time signal, for which `nix` has no name.
            Err(Errno::EINVAL) if kill(child, None).is_ok() => {}
            Err(error) => return Err(error),
        }
    }
}

/// Reaps the dead, and says whether nothing is left below this process.
fn is_childless() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return false,
            Err(Errno::ECHILD) => return true,
            _ => {}
        }
    }
}

fn within(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !is_done() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Asks, and then insists. SIGKILL is repeated, for those that were forked in between.
fn end_descendants(sentinel: Option<Pid>) {
    let all_dead_after = |signal: Option<Signal>, spared_group: Option<Pid>| {
        let mut found = descendants();
        found.retain(|process| Some(process.id) != sentinel && Some(process.group) != spared_group);
        // It may have ended meanwhile.
        found
            .iter()
            .for_each(|process| _ = kill(process.id, signal));
        found.iter().all(|process| process.is_dead)
    };
    // Each is asked once, since a second SIGTERM makes a launcher give up on its workers. A signal
    // to the group also reaches a process that is just being forked.
    all_dead_after(Some(Signal::SIGTERM), sentinel);
    sentinel.inspect(|&group| _ = killpg(group, Signal::SIGTERM));
    within(GRACE, || all_dead_after(None, None));
    within(DYING, || all_dead_after(Some(Signal::SIGKILL), None));
}

struct Process {
    id: Pid,
    parent: Pid,
    group: Pid,
    is_dead: bool,
}

impl Process {
    fn read(id: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // The program's name comes before these fields, in brackets, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let (state, parent, group) = stat.rsplit_once(')')?.1.split_whitespace().next_tuple()?;
        Some(Self {
            id: Pid::from_raw(id),
            parent: Pid::from_raw(parent.parse().ok()?),
            group: Pid::from_raw(group.parse().ok()?),
            is_dead: state == "Z",
        })
    }
}

fn descendants() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut children = entries
        .filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
        .into_group_map_by(|process| process.parent);
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.id).unwrap_or_default());
        next += 1;
    }
    found
}
