//! What becomes of each bucket's gradient: when it is synchronised, clipped and applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use dmlbench_collectives::{Algorithm, Collective, ReduceOp};
use dmlbench_kernels::DType;

use crate::Spec;
use crate::optimizer::{Optimizer, Owned, ParameterSlots, Shard};
use crate::plan::{Bucket, Method, Plan, Slice, overlap};
use crate::program::{
    Activity, Call, Contents, Kernel, Lane, Life, Network, Ops, Program, RequestId, Section, Slot,
    When,
};
use crate::sync::allreduce::Allreduce;
use crate::sync::factors::{Broadcast, FactorSlots};
use crate::sync::periodic::{LocalSteps, Periodic};
use crate::sync::sharded::Sharded;
use crate::sync::{self, Share, Synchroniser};

/// Between nodes this many buckets are in flight at once, so that their latencies overlap.
const CHANNELS: usize = 16;

/// A bucket that this rank is a member of.
pub(super) struct OwnBucket {
    index: usize,
    first_layer: usize,
    owned: Owned,
    /// The part of its gradient that this rank adds to the global norm.
    counted: Slot,
    /// A bucket that one rank holds needs none.
    synchroniser: Option<Box<dyn Synchroniser>>,
}

pub(super) struct Updates<'a> {
    plan: &'a Plan,
    spec: &'a Spec,
    rank: usize,
    optimizer: Optimizer,
    pub(super) parameters: ParameterSlots,
    pub(super) factors: BTreeMap<usize, FactorSlots>,
    /// By sharded layer.
    pub(super) teams: BTreeMap<usize, usize>,
    /// In the order in which the backward pass completes them.
    buckets: Vec<OwnBucket>,
    local_steps: Option<LocalSteps>,
    /// Tells every rank the norms of all buckets.
    share_norms: Option<Call>,
    /// Whether a local bucket is updated within the backward pass, while its gradient is in cache.
    is_eager: bool,
}

/// The buckets of `rank` with their indices, each with the members that hold what it does.
fn own_buckets(plan: &Plan, rank: usize) -> Vec<(usize, &Bucket, Arc<[usize]>)> {
    let (shift, mut all) = (
        rank % plan.layout.tensor.ranks,
        Vec::<(usize, &Bucket, Arc<[usize]>)>::new(),
    );
    for (index, bucket) in plan.buckets_of(rank) {
        let members = match all.last() {
            _ if shift == 0 => Arc::clone(&bucket.members),
            Some((_, last, members)) if Arc::ptr_eq(&last.members, &bucket.members) => {
                Arc::clone(members)
            }
            _ => bucket.members.iter().map(|first| first + shift).collect(),
        };
        all.push((index, bucket, members));
    }
    all
}

impl<'a> Updates<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        spec: &'a Spec,
        rank: usize,
        network: Network,
        program: &mut Program,
    ) -> Self {
        let (layout, optimizer) = (&plan.layout, spec.optimizer);
        let (buckets, own) = match spec.sync.relaxed() {
            Some(_) => (&[][..], Vec::new()),
            None => (&plan.buckets[..], own_buckets(plan, rank)),
        };
        let has = |method| buckets.iter().any(|bucket| bucket.method == method);
        let contents = if has(Method::Allreduce) {
            Contents::Reduced(spec.sync.algo)
        } else {
            Contents::Zeros
        };
        let group = layout
            .position(rank)
            .map(|position| &layout.groups[position.group]);
        let parts: Vec<usize> = buckets.iter().map(|bucket| bucket.layers.start).collect();
        let shards = own.iter().filter_map(|(_, bucket, members)| {
            let shard = Shard {
                zero: bucket.zero?,
                members: Arc::clone(members),
                index: members.partition_point(|&member| member < rank),
            };
            Some((bucket.layers.start, shard))
        });
        let held = (&layout.held(rank, &spec.model)[..], shards.collect());
        // A server declares its room for the gradient apart.
        let flat = group.map_or(Contents::Zeros, |_| contents);
        let mut updates = Self {
            plan,
            spec,
            rank,
            optimizer,
            parameters: ParameterSlots::declare(spec, held, &parts, flat, program),
            factors: BTreeMap::new(),
            teams: BTreeMap::new(),
            buckets: Vec::new(),
            local_steps: (group.filter(|_| has(Method::Periodic)))
                .map(|group| LocalSteps::new(spec, group.rows.len())),
            share_norms: None,
            is_eager: plan.lead(rank) == 0 && optimizer.clip_norm.is_none(),
        };
        if group.is_none() {
            let len = spec.model.parameters();
            updates.parameters.flat.gradient =
                program.buffer("gradients", DType::F32, len, Life::Training(contents));
        }
        let channels = if network.spans_nodes && !network.is_in_order {
            CHANNELS
        } else {
            1
        };
        for (index, bucket, members) in &own {
            updates.add((*index, bucket, members), index % channels, program);
        }
        if spec.sync.relaxed().is_some() {
            updates.keep_factors(program);
        }
        updates.share_norms = updates.norms_call(network, program);
        updates
    }

    fn norms_call(&self, network: Network, program: &mut Program) -> Option<Call> {
        let (layout, norms) = (&self.plan.layout, self.parameters.norms?);
        let stages = &layout.groups[layout.position(self.rank)?.group].stages[..layout.depth()];
        let (ranks, op) = match self.spec.divides_layers() {
            // Every value is counted by exactly one rank.
            true => (0..layout.workers(), ReduceOp::Sum),
            // A bucket's holders agree to the bit, and the others have zero.
            false if stages.len() > 1 => (
                stages[0].ranks.start..stages.last()?.ranks.end,
                ReduceOp::Max,
            ),
            false => return None,
        };
        let algorithm = if network.is_in_order {
            Algorithm::NCCL
        } else {
            Algorithm::AUTO
        };
        let id = RequestId::Step(self.plan.buckets.len() * sync::REQUESTS);
        let team = (ranks.len() > 1).then(|| program.team(&ranks.collect(), 0))?;
        Some(Call::new(
            id,
            team,
            Collective::allreduce(algorithm).op(op),
            norms,
        ))
    }

    /// What this rank updates of a bucket.
    fn owned(&self, bucket: &Bucket) -> Owned {
        let (model, slots, layers) = (&self.spec.model, &self.parameters, bucket.layers.clone());
        let in_model = bucket.parameters(model);
        if slots.held.is_empty() {
            let gradient = slots.flat.gradient.part(in_model);
            return Owned {
                gradient,
                ..slots.flat
            };
        }
        if bucket.zero.is_some() {
            return slots.held[&layers.start].owned;
        }
        let (whole, first) = (
            slots.flat.part(slots.range(layers.clone())),
            model.parameter_range(layers).start,
        );
        match bucket.slice {
            Slice::WHOLE => whole,
            _ => whole.part(in_model.start - first..in_model.end - first),
        }
    }

    /// The part of the gradient that it `owned` which no other rank adds to the global norm.
    fn counted(&self, bucket: &Bucket, owned: Owned) -> Slot {
        if !self.spec.divides_layers() {
            return owned.gradient;
        }
        let (layer, cell) = (
            bucket.layers.start,
            self.plan.layout.tensor.cell_of(self.rank),
        );
        let held = &self.parameters.held[&layer];
        let len = match self.spec.model.transformer() {
            _ if bucket.zero.is_none() && cell.start != bucket.members[0] => 0,
            Some(model) if self.rank != cell.start => model.divided_len(layer, cell.len()),
            _ => held.len,
        };
        owned
            .gradient
            .part(0..overlap(&held.owned_range(), &(0..len)).len())
    }

    fn add(
        &mut self,
        (index, bucket, members): (usize, &Bucket, &Arc<[usize]>),
        channel: usize,
        program: &mut Program,
    ) {
        let (spec, layout) = (self.spec, &self.plan.layout);
        let (first_layer, owned) = (bucket.layers.start, self.owned(bucket));
        let share = bucket.collectives(spec).first().map(|&collective| Share {
            members,
            channel,
            collective,
            first_id: index * sync::REQUESTS,
            gradient: owned.gradient,
        });
        let synchroniser = share.map(|share| -> Box<dyn Synchroniser> {
            match bucket.method {
                Method::Local | Method::Allreduce => Box::new(Allreduce::new(&share, program)),
                Method::Factors => {
                    let (layer, dtype) = (
                        &spec.model.layers()[first_layer],
                        spec.hardware.precision.dtype(),
                    );
                    let own = members.partition_point(|&member| member < self.rank);
                    let factors =
                        FactorSlots::declare(layer, dtype, (&bucket.samples, own), program);
                    self.factors.insert(first_layer, factors);
                    Box::new(Broadcast::new(
                        &share,
                        layer,
                        &factors,
                        &bucket.samples,
                        program,
                    ))
                }
                Method::Periodic => {
                    let position = layout.position(self.rank).expect("servers average nothing");
                    let replicas = layout.groups[position.group].holders(first_layer).collect();
                    Box::new(Periodic::new(
                        &share,
                        &replicas,
                        (owned.weights, owned.refresh()),
                        program,
                    ))
                }
                Method::Sharded => {
                    self.teams
                        .insert(first_layer, program.team(members, channel));
                    Box::new(Sharded::new(
                        spec,
                        &share,
                        &self.parameters.held[&first_layer],
                        program,
                    ))
                }
            }
        });
        self.buckets.push(OwnBucket {
            index,
            first_layer,
            owned,
            counted: self.counted(bucket, owned),
            synchroniser,
        });
    }

    /// A protocol takes its factors from where the backward pass leaves them.
    fn keep_factors(&mut self, program: &mut Program) {
        let (samples, dtype) = (
            [self.plan.layout.samples(self.rank)],
            self.spec.hardware.precision.dtype(),
        );
        for (index, layer) in self.spec.model.layers().iter().enumerate() {
            if self.spec.sends_factors(layer) {
                self.factors.insert(
                    index,
                    FactorSlots::declare(layer, dtype, (&samples, 0), program),
                );
            }
        }
    }

    /// The buckets that are complete once `layer` has its gradient: one, its slices, or none.
    pub(super) fn completed_by(&self, layer: usize) -> &[OwnBucket] {
        let start = self.buckets.partition_point(|own| own.first_layer > layer);
        &self.buckets[start..self.buckets.partition_point(|own| own.first_layer >= layer)]
    }

    pub(super) fn slices(&self, layer: usize) -> usize {
        self.completed_by(layer).len().max(1)
    }

    fn synchronisers(&self) -> impl Iterator<Item = &dyn Synchroniser> {
        self.buckets
            .iter()
            .filter_map(|own| own.synchroniser.as_deref())
    }

    fn gradient_scale(&self) -> f32 {
        self.local_steps.map_or(1.0, |local| local.gradient_scale)
    }

    fn advance(&self, ops: &mut Ops) {
        if let Some(advance) = self
            .optimizer
            .advance(&self.parameters, self.gradient_scale())
        {
            ops.kernel(Activity::Update, Lane::Main, advance);
        }
    }

    fn update(&self, own: &OwnBucket, lane: Lane, ops: &mut Ops) {
        let update = (self.optimizer).update(&self.parameters, own.owned, self.gradient_scale());
        ops.kernel(Activity::Update, lane, update);
        if let Some(synchroniser) = &own.synchroniser {
            synchroniser.after_update(ops);
        }
    }

    /// The start of a step.
    pub(super) fn begin(&self, ops: &mut Ops) {
        if self.optimizer.clip_norm.is_none() && !self.buckets.is_empty() {
            self.advance(ops);
        }
    }

    pub(super) fn after_gradient(&self, own: &OwnBucket, ops: &mut Ops) {
        if let Some(synchroniser) = own.synchroniser.as_ref().filter(|_| self.plan.overlap) {
            synchroniser.start(ops);
        }
    }

    /// The backward pass has no more use for the bucket's weights. `lane` writes its gradient.
    pub(super) fn after_last_read(&self, own: &OwnBucket, lane: Lane, ops: &mut Ops) {
        if self.is_eager && own.synchroniser.is_none() {
            self.update(own, lane, ops);
        }
    }

    /// The end of a step.
    pub(super) fn end(&self, ops: &mut Ops) {
        if !self.plan.overlap {
            self.serve(ops);
        } else if self.plan.layout.layers(self.rank).start > 0 {
            // A tied head's table. The first stage gets there last, and nothing may wait behind it.
            (self.completed_by(0).iter()).for_each(|own| self.after_gradient(own, ops));
        }
        if let Some(call) = &self.share_norms {
            ops.kernel(Activity::Update, Lane::Main, Kernel::Clear(call.data));
        }
        for own in &self.buckets {
            match &own.synchroniser {
                Some(synchroniser) if self.plan.overlap => synchroniser.wait(ops),
                None if self.is_eager => continue,
                _ => {}
            }
            match self
                .optimizer
                .norm(&self.parameters, own.index, own.counted)
            {
                Some(norm) => ops.kernel(Activity::Update, Lane::Joined, norm),
                None => self.update(own, Lane::Joined, ops),
            }
        }
        if let Some(call) = &self.share_norms {
            call.start(ops);
            call.wait(ops);
        }
        if self.optimizer.clip_norm.is_some() && !self.buckets.is_empty() {
            self.advance(ops);
            self.buckets
                .iter()
                .for_each(|own| self.update(own, Lane::Main, ops));
        }
        self.synchronisers()
            .for_each(|synchroniser| synchroniser.end_step(ops));
    }

    /// All synchronisation at once, which is the whole step of a dedicated server.
    pub(super) fn serve(&self, ops: &mut Ops) {
        self.synchronisers()
            .for_each(|synchroniser| synchroniser.start(ops));
        self.synchronisers()
            .for_each(|synchroniser| synchroniser.wait(ops));
    }

    /// Groups that train alone meet at the end of each period, and at the end of training.
    pub(super) fn average(
        &self,
        program: &mut Program,
        training: &mut Section,
        finish: &mut Section,
    ) {
        let Some(LocalSteps { period, .. }) = self.local_steps else {
            return;
        };
        let body = program.body(|ops| {
            self.synchronisers()
                .for_each(|synchroniser| synchroniser.start_averaging(ops));
            self.synchronisers()
                .for_each(|synchroniser| synchroniser.finish_averaging(ops));
        });
        training.push(body, None, When::AtEndOf(period));
        finish.push(body, None, When::Within(period));
    }
}
