//! One run of a command: its output is read while it runs, and its ending is judged.

use std::io::{ErrorKind, PipeReader, Read};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use anyhow::{Result, bail};
use nix::sys::wait::WaitStatus;

use super::figures::Pattern;
use super::transcript::Transcript;
use crate::launch::process_tree;
use crate::output;

/// How long the output may stay open after the command's last process, which happens only where
/// it was handed to a stranger, such as a shared `ssh` connection.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Shared(Arc<Mutex<Transcript>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Transcript> {
        self.0.lock().unwrap_or_else(|held| held.into_inner())
    }

    fn read(&self, stream: usize, pipe: &mut PipeReader) -> Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match pipe.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => self.lock().add(stream, &buffer[..length])?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// The seconds that a successful command took, and what it printed.
pub(super) fn run(mut shell: Command, pattern: Option<&Pattern>) -> Result<(f64, Transcript)> {
    let transcript = Shared(Arc::new(Mutex::new(Transcript::new(pattern))));
    let ((out, out_end), (err, err_end)) = (std::io::pipe()?, std::io::pipe()?);
    shell.stdin(Stdio::null()).stdout(out_end).stderr(err_end);
    let (complain, complaints) = mpsc::channel();
    for (stream, mut pipe) in [out, err].into_iter().enumerate() {
        let (transcript, complain) = (transcript.clone(), complain.clone());
        std::thread::spawn(move || {
            if let Err(error) = transcript.read(stream, &mut pipe) {
                let _ = complain.send(transcript.lock().explain(&error.to_string()));
                drop(pipe);
                process_tree::interrupt();
            }
        });
    }
    drop(complain);

    let witness = transcript.clone();
    let ended = process_tree::run(shell, move |cause| witness.lock().explain(cause))?;
    if let Ok(complaint) = complaints.recv_timeout(LAST_OUTPUT) {
        bail!(complaint);
    }
    let mut transcript = std::mem::take(&mut *transcript.lock());
    let cause = match ended.status {
        WaitStatus::Exited(_, 0) => transcript.close().err().map(|error| error.to_string()),
        WaitStatus::Exited(_, code) => Some(format!("the command ended with status {code}")),
        WaitStatus::Signaled(_, signal, _) => Some(format!("the command died of {signal}")),
        other => Some(format!("the command ended as {other:?}")),
    };
    if let Some(cause) = cause {
        bail!(transcript.explain(&cause));
    }
    if ended.left_strays {
        output::note(
            "warning: a command left processes behind, which were ended and not timed; \
             end it with `wait` if they are part of its work",
        );
    }
    Ok((ended.took.as_secs_f64(), transcript))
}
