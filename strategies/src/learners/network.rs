//! A network that the engine runs, under a plan with no buckets: its list then ends with the
//! backward pass.

use super::{Factors, Learner, Score};
use crate::Result;
use crate::engine::{Executor, Parameters, Rank};
use crate::plan::Plan;

pub(super) struct Replica {
    executor: Executor,
    factors: Vec<Factors>,
}

impl Replica {
    pub(super) fn new(plan: Plan, rank: &mut Rank) -> Result<Self> {
        Ok(Self {
            executor: Executor::new(plan, rank)?,
            factors: Vec::new(),
        })
    }

    /// Brings the factors to the host. The gradient of a bias is the sum of its layer's u.
    fn fetch_factors(&mut self, rank: &mut Rank) -> Result<()> {
        rank.device.synchronize()?;
        self.factors.clear();
        for (&index, kept) in &self.executor.factors {
            let layer = &rank.spec.model.layers()[index];
            let (u, v) = (self.executor.lease(kept.u)?, self.executor.lease(kept.v)?);
            let (u, mut bias) = (u.span().to_vec::<f32>()?, vec![0.0; layer.outputs()]);
            for sample in u.chunks_exact(bias.len()) {
                bias.iter_mut()
                    .zip(sample)
                    .for_each(|(sum, value)| *sum += value);
            }
            let mut gradient = self
                .executor
                .parameters
                .gradient
                .lease(layer.bias.clone())?;
            rank.device.copy(bias[..].into(), gradient.span_mut())?;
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

    fn refresh_shadow(&mut self, rank: &mut Rank) -> Result<()> {
        let all = 0..rank.spec.model.parameters();
        Ok(self.parameters().weights_changed(rank.device, all)?)
    }
}

impl Learner for Replica {
    fn parameters(&self) -> &Parameters {
        &self.executor.parameters
    }

    fn compute(&mut self, rank: &mut Rank, batch: usize) -> Result<()> {
        self.refresh_shadow(rank)?;
        self.executor.gradient(rank, batch)?;
        self.fetch_factors(rank)
    }

    fn test(&mut self, rank: &mut Rank) -> Result<Score> {
        self.refresh_shadow(rank)?;
        let rows = rank.feed.as_ref().map_or(0, |feed| feed.test_rows());
        let totals = self.executor.evaluate(rank, rows)?;
        Ok(Score([totals[0], totals[1]]))
    }

    fn factors(&self) -> Vec<Factors> {
        self.factors.clone()
    }

    fn forget_graphs(&mut self) {
        self.executor.forget_graphs();
    }

    fn bytes(&self) -> usize {
        self.executor.bytes()
    }
}
