//! What workers and servers say to each other.

use std::collections::HashMap;
use std::sync::Arc;

use dmlbench_collectives::Communicator;

use crate::Result;
use crate::consistency::wire::{Reader, Writer};
use crate::learners::Factors;

/// A worker has its shard remember at most this many keys.
const CACHE_CAPACITY: usize = 1 << 24;

/// What passes between a worker and the server on its own rank is not traffic.
pub(super) fn post(world: &Communicator, to: usize, tag: u16, message: Vec<u8>) -> Result<()> {
    match to == world.rank() {
        true => Ok(world.uncounted().post(to, tag, message)?),
        false => Ok(world.post(to, tag, message)?),
    }
}

/// The first byte of a message, so that it can be changed without encoding the rest again.
#[derive(Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(super) enum Kind {
    /// A request to answer, or the answer.
    Direct,
    /// A request to pass on to the replica, which answers it.
    Chained,
    /// The sender's last message. A primary's to its replica has this byte twice.
    Shutdown,
    /// The announcement that a server joins or leaves.
    Change,
    /// Some keys with their state, from the server that held them.
    Range,
}

/// The start of a request or an answer.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) shard: usize,
    pub(super) worker: usize,
    /// Counts this worker's requests to this shard, from 1.
    pub(super) sequence: usize,
}

impl Header {
    pub(super) fn begin(self) -> Writer {
        let mut out = Writer(vec![Kind::Direct as u8]);
        for number in [self.shard, self.worker, self.sequence] {
            out.number(number);
        }
        out
    }

    /// The header of a request or an answer, and the rest of it. A shutdown notice has none.
    pub(super) fn read(message: &[u8]) -> Option<(Self, Reader<'_>)> {
        let mut input = Reader(&message[1..]);
        (Kind::from_repr(message[0]) != Some(Kind::Shutdown)).then(|| {
            let header = Self {
                shard: input.number(),
                worker: input.number(),
                sequence: input.number(),
            };
            (header, input)
        })
    }
}

/// Some parameters of a shard, ascending. In messages they are counted from the model's start.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Keys {
    All,
    List(Arc<[u32]>),
}

impl Keys {
    pub(super) fn none() -> Self {
        Self::List(Arc::new([]))
    }

    pub(super) fn gather(&self, shard: &[f32]) -> Vec<f32> {
        match self {
            Self::All => shard.to_vec(),
            Self::List(keys) => keys.iter().map(|&key| shard[key as usize]).collect(),
        }
    }

    /// Listed values were gathered one by one, so leaving their zeros out adds little time. The
    /// filters save bytes only through that.
    pub(super) fn write_values(&self, values: &[f32], out: &mut Writer) {
        match self {
            Self::All => out.compressed(values),
            Self::List(_) => out.shortest(values),
        }
    }

    /// Changes the entry of each key by its value.
    pub(super) fn update(&self, shard: &mut [f32], values: &[f32], change: impl Fn(&mut f32, f32)) {
        match self {
            Self::All => shard
                .iter_mut()
                .zip(values)
                .for_each(|(entry, &value)| change(entry, value)),
            Self::List(keys) => {
                for (&key, &value) in keys.iter().zip(values) {
                    change(&mut shard[key as usize], value);
                }
            }
        }
    }
}

/// A gradient, or part of one.
pub(super) struct Push {
    pub(super) keys: Keys,
    pub(super) values: Vec<f32>,
    pub(super) factors: Vec<Factors>,
}

impl Push {
    pub(super) fn nothing() -> Self {
        Self {
            keys: Keys::none(),
            values: Vec::new(),
            factors: Vec::new(),
        }
    }
}

/// A request for weights.
#[derive(Clone)]
pub(super) struct Pull {
    pub(super) keys: Keys,
    /// It is answered once all gradients of this many steps are in the weights.
    pub(super) needs: usize,
    /// Asks for the optimizer's velocity in their place.
    pub(super) velocity: bool,
}

impl Pull {
    pub(super) fn weights(keys: Keys, needs: usize) -> Self {
        Self {
            keys,
            needs,
            velocity: false,
        }
    }
}

pub(super) struct Request {
    /// The steps that the worker has finished.
    pub(super) finished: usize,
    /// The steps whose gradients it has sent in full, with this request.
    pub(super) flushed: usize,
    pub(super) push: Push,
    pub(super) pull: Pull,
}

impl Request {
    pub(super) fn write(&self, cache: &mut KeyCache, out: &mut Writer) {
        for number in [
            self.finished,
            self.flushed,
            self.pull.needs,
            self.pull.velocity.into(),
        ] {
            out.number(number);
        }
        cache.write(&self.push.keys, out);
        self.push.keys.write_values(&self.push.values, out);
        Factors::write_all(&self.push.factors, out);
        let same_keys = self.pull.keys == self.push.keys;
        out.number(same_keys.into());
        if !same_keys {
            cache.write(&self.pull.keys, out);
        }
    }

    /// `cached` holds the key lists that this worker has asked the shard to remember.
    pub(super) fn read(cached: &mut Vec<Keys>, input: &mut Reader) -> Self {
        let [finished, flushed, needs, velocity] = [(); 4].map(|()| input.number());
        let push = Push {
            keys: read_keys(cached, input),
            values: input.compressed(),
            factors: Factors::read_all(input),
        };
        let keys = match input.number() {
            0 => read_keys(cached, input),
            _ => push.keys.clone(),
        };
        Self {
            finished,
            flushed,
            push,
            pull: Pull {
                keys,
                needs,
                velocity: velocity == 1,
            },
        }
    }
}

const ALL: usize = 0;
const LIST: usize = 1;
const LIST_TO_REMEMBER: usize = 2;
const FIRST_REMEMBERED: usize = 3;

/// Key caching: a list that the shard has seen before is sent as its number.
pub(super) struct KeyCache {
    numbers: HashMap<Arc<[u32]>, usize>,
    room: usize,
}

impl KeyCache {
    pub(super) fn new(enabled: bool) -> Self {
        Self {
            numbers: HashMap::new(),
            room: if enabled { CACHE_CAPACITY } else { 0 },
        }
    }

    fn write(&mut self, keys: &Keys, out: &mut Writer) {
        let Keys::List(list) = keys else {
            return out.number(ALL);
        };
        if let Some(number) = self.numbers.get(list) {
            return out.number(FIRST_REMEMBERED + number);
        }
        if (1..self.room).contains(&list.len()) {
            self.room -= list.len();
            self.numbers.insert(list.clone(), self.numbers.len());
            out.number(LIST_TO_REMEMBER);
        } else {
            out.number(LIST);
        }
        out.list(list);
    }
}

fn read_keys(cached: &mut Vec<Keys>, input: &mut Reader) -> Keys {
    match input.number() {
        ALL => Keys::All,
        LIST => Keys::List(input.list().into()),
        LIST_TO_REMEMBER => {
            let keys = Keys::List(input.list().into());
            cached.push(keys.clone());
            keys
        }
        number => cached[number - FIRST_REMEMBERED].clone(),
    }
}
