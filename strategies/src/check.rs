//! Refuses options before anything is launched.

use std::path::Path;

use dmlbench_collectives::{Algorithm, Collective};
use dmlbench_kernels::{DeviceKind, Precision};

use crate::data::Request;
use crate::error::require;
use crate::plan::Plan;
use crate::weights::tensors::{self, TensorFile, in_file};
use crate::{Options, Result, Sfb, checkpoint, weights};

/// Checks that `options` can train on `ranks` ranks: the layout, the memory if
/// [`Options::memory`] is set, the weights file and every line of the data.
pub fn check(options: &Options, ranks: usize) -> Result<()> {
    options.check_combination(ranks)?;
    let options = &*options.resumed(ranks)?;
    Plan::estimated(options, ranks)?;
    if let Some(path) = &options.init {
        weights::Reader::open(path, &options.model)?;
    }
    if let Some(path) = &options.save {
        require!(
            options.checkpoint != options.save,
            "--save and --checkpoint write different formats, so they need a file each"
        );
        check_output(path, false)?;
    }
    if let Some(path) = &options.checkpoint {
        check_output(path, true)?;
    }
    options.check_test_rows(options.data_request().check()?)
}

/// Training must not end with a file that cannot be written, or replace one of another kind.
fn check_output(path: &Path, is_checkpoint: bool) -> Result<()> {
    in_file(path, || tensors::stage(path))?;
    let is_new = path.metadata().map_or(true, |file| file.len() == 0);
    let is_alike = |file| checkpoint::is_checkpoint(&file) == is_checkpoint;
    require!(
        is_new || TensorFile::open(path).is_ok_and(is_alike),
        "{} would be replaced, and is not {}; remove it or choose another name",
        path.display(),
        if is_checkpoint {
            "a checkpoint"
        } else {
            "a file of weights"
        }
    );
    Ok(())
}

impl Options {
    /// Checks that the model and the precision suit a kind of device, which need not be present.
    pub fn check_device(&self, device: DeviceKind) -> Result<()> {
        require!(
            device == DeviceKind::Cpu || !self.model.is_linear(),
            "{} trains on the CPU only; use --device cpu",
            self.model
        );
        require!(
            device != DeviceKind::Cpu || self.precision == Precision::Fp32,
            "--precision {} needs --device cuda",
            self.precision
        );
        Ok(())
    }

    pub(crate) fn check_test_rows(&self, rows: usize) -> Result<()> {
        require!(
            rows > 0 || !self.has_target(),
            "a target needs test samples, and the data has none; give --test-data, which may be \
             the training file"
        );
        Ok(())
    }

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
