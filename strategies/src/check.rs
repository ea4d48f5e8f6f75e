//! Refuses options before anything is launched.

use dmlbench_collectives::{Algorithm, Collective};

use crate::data::Request;
use crate::error::require;
use crate::plan::Plan;
use crate::{Options, Result, Sfb, weights};

/// Checks that `options` can train on `ranks` ranks: the layout, the memory if
/// [`Options::memory`] is set, the weights file and every line of the data.
pub fn check(options: &Options, ranks: usize) -> Result<()> {
    options.check_combination(ranks)?;
    let options = &*options.resumed(ranks)?;
    Plan::estimated(options, ranks)?;
    if let Some(path) = &options.init {
        weights::check(path, &options.model)?;
    }
    for path in options.save.iter().chain(&options.checkpoint) {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        require!(
            (path.is_file() || !path.exists()) && folder.is_none_or(|folder| folder.is_dir()),
            "cannot write {}: it is not a file in an existing folder",
            path.display()
        );
    }
    Ok(options.data_request().check()?)
}

impl Options {
    pub(crate) fn check_combination(&self, ranks: usize) -> Result<()> {
        let workers = ranks.saturating_sub(self.servers);
        Collective::allreduce(self.algo).check(ranks)?;
        require!(
            self.servers == 0
                || self.algo == Algorithm::PS
                || self.consistency.protocol.is_served(),
            "--servers needs --algo ps or --protocol server"
        );
        require!(
            self.sync_every == 1 || self.servers == 0,
            "--sync-every averages weights among workers, and cannot use dedicated --servers"
        );
        require!(
            self.sync_every == 1 || self.factor_choice() == Sfb::Off,
            "sufficient factors carry one step's gradient, so they need --sync-every 1"
        );
        if let Some(rank) = self.straggler_rank {
            require!(
                rank < workers,
                "there is no rank {rank} among the {workers} workers to straggle"
            );
        }
        require!(
            !self.has_target() || self.eval_every != Some(0),
            "a target is found by testing, which --eval-every 0 turns off"
        );
        require!(
            self.checkpoint_every.is_none() || self.checkpoint.is_some(),
            "--checkpoint-every needs --checkpoint FILE"
        );
        self.check_consistency(workers.max(1))
    }

    /// All of the data.
    pub(crate) fn data_request(&self) -> Request<'_> {
        let mut request = Request::new(&self.data, &self.model, self.batch);
        (request.test, request.seed, request.shuffle) =
            (self.test_data.as_deref(), self.seed, !self.no_shuffle);
        request.first_step = self.first_step;
        request
    }
}
