//! Time limits in Slurm's spellings.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, anyhow, ensure};

use crate::quantity;

const LONGEST: u64 = 366 * 86_400;

/// Seconds, or no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeLimit(Option<u64>);

impl TimeLimit {
    /// The hours that Slurm grants: it rounds up to whole minutes.
    pub(super) fn hours(self) -> Option<f64> {
        self.0.map(|seconds| seconds.div_ceil(60) as f64 / 60.0)
    }
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
fn slurm_seconds(text: &str) -> Option<u64> {
    let number = |field: &str| field.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match (days, fields.as_slice()) {
        (None, &[minutes]) => (0, minutes, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (Some(_), &[hours]) => (hours, 0, 0),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        _ => return None,
    };
    Some(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds)
}

impl FromStr for TimeLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if ["-1", "infinite", "unlimited"].contains(&text.to_lowercase().as_str()) {
            return Ok(Self(None));
        }
        // A bare number is minutes to Slurm, so only a time with a unit is read our way.
        let with_unit = || {
            let time = quantity::duration(text).ok()?;
            text.ends_with(char::is_alphabetic)
                .then(|| time.as_secs_f64().ceil() as u64)
        };
        let seconds = slurm_seconds(text).or_else(with_unit).ok_or_else(|| {
            anyhow!("write it as M, M:S, H:M:S, D-H, D-H:M, D-H:M:S, UNLIMITED, or like 90min")
        })?;
        ensure!(seconds <= LONGEST, "it is past the limit of a year");
        Ok(Self(Some(seconds).filter(|seconds| *seconds > 0)))
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(seconds) = self.0 else {
            return f.write_str("UNLIMITED");
        };
        if seconds >= 86_400 {
            write!(f, "{}-", seconds / 86_400)?;
        }
        write!(
            f,
            "{:02}:{:02}:{:02}",
            seconds / 3600 % 24,
            seconds / 60 % 60,
            seconds % 60
        )
    }
}

#[test]
fn every_spelling_of_slurm_is_read() {
    for (text, meaning) in [
        ("90", "01:30:00"),
        ("1:30", "00:01:30"),
        ("36:00:05", "1-12:00:05"),
        ("2-3", "2-03:00:00"),
        ("2-3:4", "2-03:04:00"),
        ("2-3:4:5", "2-03:04:05"),
        ("1h 30m", "01:30:00"),
        ("0", "UNLIMITED"),
        ("-1", "UNLIMITED"),
        ("Infinite", "UNLIMITED"),
    ] {
        assert_eq!(text.parse::<TimeLimit>().unwrap().to_string(), meaning);
    }
    for text in [
        "",
        "1.5",
        "1:2:3:4",
        "1-",
        "-5",
        "1-2-3",
        "4294967295-4294967295",
        "99999999999999999999",
    ] {
        assert!(text.parse::<TimeLimit>().is_err(), "{text}");
    }
}
