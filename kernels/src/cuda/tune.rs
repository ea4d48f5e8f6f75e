//! Chooses among the ways to solve a problem by timing them on its real inputs.
//!
//! A choice is a position in the problem's list of methods. That list depends only
//! on the problem, the card and the library, so ranks and reruns can share choices.

use std::fmt::Display;
use std::time::Duration;

use super::lane::Lane;
use super::stream::{Event, Priority};
use crate::{CHOICE_PREFIX, Choices, Error, Result};

/// Short kernels are timed in a graph of about this length, which hides their launches.
const TRIAL: Duration = Duration::from_micros(500);
const MOST_REPEATS: u32 = 20;
const TRIALS: usize = 3;

/// Queues one method on a lane. Running it again must not change the result.
pub(super) type Run<'a> = &'a dyn Fn(usize, &Lane) -> Result<()>;

/// The device's state, as an operation sees it.
pub(super) struct Context<'a> {
    /// Where the operation runs.
    pub(super) lane: &'a Lane,
    pub(super) all_lanes: &'a [Lane],
    pub(super) capturing: bool,
    pub(super) choices: &'a mut Choices,
}

impl Context<'_> {
    /// The adopted choice for `problem`, or else the fastest of its `methods`.
    pub(super) fn choose(
        &mut self,
        library: &str,
        problem: &dyn Display,
        methods: usize,
        run: Run,
    ) -> Result<usize> {
        let gpu = self.lane.stream.gpu.name()?;
        let key = format!("{CHOICE_PREFIX}{gpu} with {library}: {problem}");
        let adopted = self
            .choices
            .get(&key)
            .and_then(|choice| choice.parse().ok());
        if let Some(choice) = adopted.filter(|&choice| choice < methods) {
            return Ok(choice);
        }
        if self.capturing {
            return Err(Error::argument(
                "replay",
                format!("{problem} was not in the body's first run"),
            ));
        }
        for lane in self.all_lanes {
            lane.stream.synchronize()?;
        }
        let choice = self.fastest(problem, methods, run)?;
        self.choices.insert(key, choice.to_string());
        Ok(choice)
    }

    fn fastest(&self, problem: &dyn Display, methods: usize, run: Run) -> Result<usize> {
        // A lane of its own, so that the losers' workspaces are freed with it.
        let bench = Lane::new(self.lane.stream.gpu, Priority::Main)?;
        let mut best = Err(Error::Unsupported(format!(
            "CUDA's libraries have no deterministic algorithm for {problem}"
        )));
        for method in 0..methods {
            let to_beat = best.as_ref().map_or(Duration::MAX, |&(time, _)| time);
            match time(&bench, to_beat, &|| run(method, &bench)) {
                Ok(time) if time < to_beat => best = Ok((time, method)),
                // Heuristics offer some methods that then refuse the problem.
                Err(error) if best.is_err() => best = Err(error),
                _ => {}
            }
        }
        bench.stream.synchronize()?;
        best.map(|(_, method)| method)
    }
}

fn time(bench: &Lane, to_beat: Duration, run: &dyn Fn() -> Result<()>) -> Result<Duration> {
    let stream = &bench.stream;
    let (start, end) = (Event::timed(stream.gpu)?, Event::timed(stream.gpu)?);
    let timed = |work: &dyn Fn() -> Result<()>| {
        stream.record(&start, false)?;
        work()?;
        stream.record(&end, false)?;
        end.since(&start)
    };
    // The first run loads the kernels and sizes the workspace.
    run()?;
    let once = timed(run)?;
    if once > TRIAL && once / 2 > to_beat {
        return Ok(once);
    }
    let repeats = (TRIAL.div_duration_f32(once) as u32).clamp(1, MOST_REPEATS);
    stream.begin_capture()?;
    let queued = (0..repeats).try_for_each(|_| run());
    let graph = stream.end_capture(Vec::new());
    let graph = queued.and(graph)?;
    let mut least = Duration::MAX;
    for _ in 0..TRIALS {
        least = least.min(timed(&|| stream.launch_graph(&graph))? / repeats);
    }
    Ok(least)
}
