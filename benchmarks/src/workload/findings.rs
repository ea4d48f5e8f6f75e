//! What checking a case finds out, besides that it can run.

/// A key that has no effect on a case, and what it needs to have one.
pub(crate) type Idle = (&'static str, &'static str);

/// What a built-in workload knows of a case before it runs.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Findings {
    /// Whether they were given or not.
    pub(crate) idle: Vec<Idle>,
    /// The bytes of host memory that all ranks together will take at least.
    pub(crate) memory: f64,
    /// What else the user should know before it runs.
    pub(crate) warnings: Vec<String>,
}

impl Findings {
    /// Notes that `keys` have no effect, unless the case has what they need.
    pub(crate) fn unless(mut self, met: bool, keys: &[&'static str], needs: &'static str) -> Self {
        let unmet = keys.iter().filter(|_| !met);
        self.idle.extend(unmet.map(|&key| (key, needs)));
        self
    }
}
