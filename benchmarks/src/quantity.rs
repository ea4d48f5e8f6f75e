//! Sizes and times as people spell them.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

/// Bytes. As in nccl-tests, K, M and G are powers of 1024, with or without `B` or `iB`.
pub(crate) fn size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let units = ["bytes", "byte"];
    let short = units.iter().find_map(|unit| lower.strip_suffix(unit));
    parse_size::Config::new()
        .with_binary()
        .parse_size(short.unwrap_or(&lower).trim_end())
        .map_err(|_| anyhow!("`{text}` is not a size; write it like 4096, 4K, 1.5MiB or 1G"))
}

/// A time with a unit, or a bare number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let refusal = || anyhow!("`{text}` is not a time; write it like 50us, 1.5s, 10min or 1h30m");
    let time = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|_| refusal())?,
        Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| refusal())?,
    };
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    ensure!(time <= YEAR, "`{text}` is past the limit of a year");
    Ok(time)
}

/// A share strictly between 0 and 1, as `2%` or `0.02`.
pub(crate) fn share(text: &str) -> Result<f64> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => text.trim().parse(),
    };
    let share = share.ok().filter(|share| *share > 0.0 && *share < 1.0);
    share.ok_or_else(|| anyhow!("`{text}` is not a share below 100%; write it like 2% or 0.02"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_their_usual_spellings() {
        for text in ["4096", "4K", "4k", "4 KiB", "4KB", "4_096", "4096 bytes"] {
            assert_eq!(size(text).unwrap(), 4096, "{text}");
        }
        assert_eq!(size("1.5M").unwrap(), 3 << 19);
        for text in ["", "-1", "4X", "K", "1,5M", "99999999999G", "1Gbit"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_take_their_usual_spellings() {
        for text in ["90", "90s", "1.5min", "1m 30s", "90 seconds", "90000MS"] {
            assert_eq!(duration(text).unwrap().as_secs_f64(), 90.0, "{text}");
        }
        assert_eq!(duration("50µs").unwrap(), duration("50us").unwrap());
        for text in ["", "-1", "nan", "1e300", "soon", "5 years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
