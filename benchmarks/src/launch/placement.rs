//! Which cores each rank has, and whether there are enough.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use dmlbench_reports::{Provenance, names};
use itertools::Itertools;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::output;
use crate::provenance::{self, system_fact};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The cores that this thread may use, within its cgroup's quota.
pub(super) fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Where one rank is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Seat {
    host: String,
    process: u32,
    /// Tells machines apart where namespaces or containers give one machine several names.
    machine: String,
    model: Option<String>,
    /// With the hardware threads of one core side by side.
    cpus: Vec<usize>,
    /// The cores that a cgroup allows, where that is fewer than `cpus`.
    quota: Option<usize>,
}

impl Seat {
    pub(super) fn here() -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let topology = |cpu: usize, name: &str| -> Option<i64> {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}");
            system_fact(&path)?.parse().ok()
        };
        let cpus = (0..CpuSet::count())
            .filter(|cpu| allowed.is_set(*cpu) == Ok(true))
            .sorted_by_cached_key(|&cpu| {
                (
                    topology(cpu, "physical_package_id"),
                    topology(cpu, "core_id"),
                )
            })
            .collect_vec();
        Ok(Self {
            host: provenance::host(),
            process: std::process::id(),
            machine: system_fact("/proc/sys/kernel/random/boot_id")
                .unwrap_or_else(provenance::host),
            model: provenance::cpu_model(),
            quota: Some(usable_cores()).filter(|cores| *cores < cpus.len()),
            cpus,
        })
    }
}

/// Where all ranks are.
pub(super) struct Placement {
    pub(super) seats: Vec<Seat>,
    pub(super) threads: usize,
}

impl Placement {
    /// How many ranks come before this one on its host.
    pub(super) fn local_rank(&self, rank: usize) -> usize {
        let before = self.seats[..rank].iter();
        before
            .filter(|seat| seat.host == self.seats[rank].host)
            .count()
    }

    /// Whether any rank is bound to fewer cores than it has threads, or ranks together are.
    pub(super) fn oversubscribed(&self) -> bool {
        let machines = self.seats.iter().into_group_map_by(|seat| &seat.machine);
        machines.values().any(|seats| {
            let all: BTreeSet<_> = seats.iter().flat_map(|seat| &seat.cpus).collect();
            let quota = seats.iter().filter_map(|seat| seat.quota).min();
            let alike = seats.iter().counts_by(|seat| &seat.cpus);
            seats.len() * self.threads > quota.unwrap_or(all.len())
                || alike
                    .iter()
                    .any(|(cpus, ranks)| ranks * self.threads > cpus.len())
        })
    }

    /// Deals the cores of one machine out evenly, and moves the calling thread to `rank`'s share.
    /// A share may be more than the rank's threads, which leaves room for a progress thread.
    pub(super) fn bind(&mut self, rank: usize) -> Result<()> {
        let cpus = self.seats[0].cpus.clone();
        let alike = |seat: &Seat| seat.cpus == cpus && seat.quota.is_none();
        if self.oversubscribed() || !self.seats.iter().all(alike) {
            return Ok(());
        }
        let shares = cpus.chunks(cpus.len() / self.seats.len());
        for (seat, share) in self.seats.iter_mut().zip(shares) {
            seat.cpus = share.to_vec();
        }
        let mut set = CpuSet::new();
        self.seats[rank]
            .cpus
            .iter()
            .try_for_each(|cpu| set.set(*cpu))?;
        Ok(sched_setaffinity(THIS_THREAD, &set)?)
    }

    pub(super) fn facts(&self) -> Provenance {
        let mut hosts = BTreeMap::<&str, Vec<String>>::new();
        for seat in &self.seats {
            hosts
                .entry(&seat.host)
                .or_default()
                .push(output::ranges(seat.cpus.iter().copied()));
        }
        let bindings = hosts.values().map(|ranks| ranks.join(" "));
        let mut facts = Provenance::from([
            ("hosts".to_owned(), hosts.keys().join(",")),
            ("binding".to_owned(), bindings.unique().join(" | ")),
        ]);
        let mut processes = self
            .seats
            .iter()
            .map(|seat| format!("{}:{}", seat.host, seat.process));
        facts.insert("processes".to_owned(), processes.join(" "));
        let models = self.seats.iter().filter_map(|seat| seat.model.as_ref());
        let models = models.sorted().dedup().join(" + ");
        facts.extend((!models.is_empty()).then(|| (names::CPU.to_owned(), models)));
        facts
    }
}

#[test]
fn oversubscription_is_judged_per_machine_and_per_binding() {
    let seat = |machine: &str, cpus: &[usize], quota| Seat {
        host: machine.to_owned(),
        process: 1,
        machine: machine.to_owned(),
        model: None,
        cpus: cpus.to_vec(),
        quota,
    };
    let crowded = |threads, seats: &[Seat]| {
        let seats = seats.to_vec();
        Placement { seats, threads }.oversubscribed()
    };
    let (free, first) = (seat("a", &[0, 1], None), seat("a", &[0], None));
    assert!(!crowded(1, &[free.clone(), free.clone()]));
    assert!(crowded(2, &[free.clone(), free.clone()]));
    assert!(!crowded(2, &[free, seat("b", &[0, 1], None)]));
    assert!(crowded(
        1,
        &[first.clone(), first, seat("a", &[1, 2, 3], None)]
    ));
    assert!(crowded(1, &vec![seat("a", &[0, 1, 2, 3], Some(1)); 2]));
}
