//! A network that the engine runs, under a plan with no buckets: its program then ends with the
//! backward pass.

use super::{Learner, Score};
use crate::Result;
use crate::consistency::Factors;
use crate::engine::{Executor, FactorStore, Parameters, Rank};
use crate::plan::Plan;

pub(super) struct Replica {
    executor: Executor,
    rows: usize,
    factors: Vec<Factors>,
}

impl Replica {
    pub(super) fn new(plan: Plan, this: &mut Rank) -> Result<Self> {
        let (options, rows) = (this.options, plan.layout.samples(this.comm.rank()));
        let mut executor = Executor::new(plan, this)?;
        for (index, layer) in options.model.layers().iter().enumerate() {
            if options.sends_factors(layer) {
                let factors = FactorStore::new(this.device, layer, &[rows], 0)?;
                executor.network.factors.insert(index, factors);
            }
        }
        Ok(Self {
            executor,
            rows,
            factors: Vec::new(),
        })
    }

    /// Brings the factors to the host. The gradient of a bias is the sum of its layer's u.
    fn fetch_factors(&mut self, this: &mut Rank) -> Result<()> {
        this.device.synchronize()?;
        self.factors.clear();
        for (&index, kept) in &self.executor.network.factors {
            let (layer, (u, v)) = (&this.options.model.layers()[index], kept.own(0..self.rows)?);
            let (u, mut bias) = (u.span().to_vec::<f32>()?, vec![0.0; layer.outputs()]);
            for sample in u.chunks_exact(bias.len()) {
                bias.iter_mut()
                    .zip(sample)
                    .for_each(|(sum, value)| *sum += value);
            }
            let mut gradient = self
                .executor
                .network
                .parameters
                .gradient
                .lease(layer.bias.clone())?;
            this.device.copy(bias[..].into(), gradient.span_mut())?;
            let (outputs, inputs) = (layer.outputs(), layer.inputs());
            self.factors.push(Factors {
                start: layer.weights.start,
                outputs,
                inputs,
                u,
                v: v.span().to_vec()?,
            });
        }
        Ok(())
    }

    fn refresh_shadow(&mut self, this: &mut Rank) -> Result<()> {
        let all = 0..this.options.model.parameters();
        Ok(self.parameters_mut().weights_changed(this.device, all)?)
    }
}

impl Learner for Replica {
    fn parameters(&self) -> &Parameters {
        &self.executor.network.parameters
    }

    fn parameters_mut(&mut self) -> &mut Parameters {
        &mut self.executor.network.parameters
    }

    fn compute(&mut self, this: &mut Rank, batch: usize) -> Result<()> {
        self.refresh_shadow(this)?;
        self.executor.gradient(this, batch)?;
        self.fetch_factors(this)
    }

    fn test(&mut self, this: &mut Rank) -> Result<Score> {
        self.refresh_shadow(this)?;
        let rows = this.feed.as_ref().map_or(0, |feed| feed.test_rows());
        let totals = self.executor.evaluate(this, rows)?;
        Ok(Score([totals[0], totals[1]]))
    }

    fn factors(&self) -> Vec<Factors> {
        self.factors.clone()
    }

    fn forget_graphs(&mut self, this: &Rank) {
        self.executor.forget_graphs(this);
    }

    fn bytes(&self) -> usize {
        self.executor.network.bytes()
    }
}
