//! How a rank ends its launch: on an error, a panic, a hang, or the parent's death.

use std::cell::Cell;
use std::io::{BufRead, Read};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use dmlbench_reports::Status;

use super::job::Event;
use super::{mpi, process_tree};
use crate::exit::Exit;
use crate::output;

thread_local! {
    /// The rank of this thread, where ranks are threads.
    static THREAD_RANK: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The running case, for messages. Whoever reports keeps the lock, so a process speaks once.
static CASE: Mutex<String> = Mutex::new(String::new());

/// Reports to the parent, or to the user where there is none, and ends all ranks.
#[derive(Clone, Copy)]
pub(super) struct Alarm {
    pub(super) supervised: bool,
    /// The rank that the launcher gave this process.
    pub(super) process: usize,
}

impl Alarm {
    /// Turns a panic on any thread into a failure, before it unwinds past a pending request.
    pub(super) fn catch_panics(self) {
        std::panic::set_hook(Box::new(move |panic| {
            let text = panic.payload_as_str().unwrap_or("no message");
            let place = panic
                .location()
                .map(ToString::to_string)
                .unwrap_or_default();
            self.fail(format_args!("panicked at {place}: {text}"));
        }));
    }

    pub(super) fn enter(rank: usize, case: String) {
        THREAD_RANK.set(Some(rank));
        *CASE.lock().unwrap_or_else(|held| held.into_inner()) = case;
    }

    pub(super) fn fail(self, cause: impl std::fmt::Display) -> ! {
        self.blame(THREAD_RANK.get().unwrap_or(self.process), cause)
    }

    pub(super) fn blame(self, rank: usize, cause: impl std::fmt::Display) -> ! {
        self.raise(Event::Ended(
            Status::Failed,
            format!("rank {rank}: {cause}"),
        ))
    }

    pub(super) fn raise(self, mut event: Event) -> ! {
        // A line that a pipe does not take at once could be mixed with another rank's.
        const LONGEST: usize = 2000;
        let case = CASE.lock().unwrap_or_else(|held| held.into_inner());
        if let Event::Ended(_, text) | Event::Broken(text) = &mut event {
            *text = process_tree::abandon(text);
            text.truncate(text.floor_char_boundary(LONGEST));
        }
        let exit = match event {
            Event::Broken(_) => Exit::BadInput,
            _ => Exit::Failure,
        };
        if self.supervised {
            // Without a parent there is nobody to tell.
            let _ = event.send();
            signal_hook::low_level::exit(exit.code().into());
        }
        // Where all ranks fail alike, the first to speak ends the others before they do.
        std::thread::sleep(Duration::from_secs(3 * self.process.min(2) as u64));
        match event {
            Event::Ended(_, text) => output::note(format_args!("error: {case}: {text}")),
            Event::Broken(text) => output::note(format_args!("error: {text}")),
            Event::Started(_) => {}
        }
        mpi::abort(exit.code())
    }

    /// For an error that every rank is sure to have: only rank 0 speaks.
    pub(super) fn raise_once(self, event: Event) -> ! {
        if self.process > 0 {
            super::Outer::let_rank_zero_speak();
            signal_hook::low_level::exit(Exit::BadInput.code().into());
        }
        self.raise(event)
    }

    /// The value, or the end of a launch in which no case is to blame.
    pub(super) fn or_broken<T>(self, result: anyhow::Result<T>) -> T {
        result.unwrap_or_else(|error| self.raise(Event::Broken(format!("{error:#}"))))
    }

    /// Raises the alarm unless something is sent, or the sender dropped, within each `timeout`.
    pub(super) fn watch(self, timeout: Duration) -> mpsc::Sender<()> {
        let (sender, beats) = mpsc::channel();
        std::thread::spawn(move || {
            let mut beat = beats.recv().map_err(|_| RecvTimeoutError::Disconnected);
            while beat.is_ok() {
                beat = beats.recv_timeout(timeout);
            }
            if beat == Err(RecvTimeoutError::Timeout) {
                self.raise(timed_out(timeout));
            }
        });
        sender
    }
}

pub(super) fn timed_out(timeout: Duration) -> Event {
    let timeout = humantime::format_duration(timeout);
    let text = format!("not finished after {timeout}; --timeout allows more");
    Event::Ended(Status::TimedOut, text)
}

/// Ends this process when the parent dies, however it dies. The parent writes a line to standard
/// input and keeps it open. Without that line, the launcher does not connect this rank's input.
pub(super) fn follow_parent() {
    std::thread::spawn(|| {
        let mut input = std::io::stdin().lock();
        if input.skip_until(b'\n').is_ok_and(|read| read > 0) {
            // An error means that the parent is gone, too.
            let _ = input.read_to_end(&mut Vec::new());
            process_tree::abandon("");
            signal_hook::low_level::exit(Exit::Failure.code().into());
        }
    });
}
