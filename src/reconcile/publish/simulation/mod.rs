//! The real publishing code under seeded interleavings of aborts, merges, kills, lost replies and other instances.

mod instance;
mod world;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Waker};

use fastrand::Rng;
use instance::Instance;
use jiff::SignedDuration;
use rayon::prelude::*;
use world::{Phase, Record, World, index_of};

use super::Publisher;
use crate::lifecycle::{Member, Notice, Policy, State};

const RUNS: u64 = 10_000;
const EVERYTHING: &[usize] = &[0, 1, 2];

type Running<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

fn start<'a>(world: &'a Mutex<World>, scope: &'static [usize], policy: Policy) -> Running<'a> {
    let (seen, started) = {
        let mut world = world.lock().unwrap();
        (world.facts.clone(), world.tick())
    };
    Box::pin(async move {
        let (allowance, mut apart) = (&AtomicUsize::new(2), BTreeMap::new());
        for may_split in [true, false] {
            let remote =
                &Instance { world, scope, proposals: seen.proposals(scope, &apart), seen: seen.clone(), started };
            let publisher =
                Publisher { remote, proposals: &remote.proposals, policy, allowance, may_split, dry_run: false };
            apart = publisher.publish().await.apart;
            if apart.is_empty() {
                return world.lock().unwrap().proposals.clone_from(&remote.proposals);
            }
        }
    })
}

/// Runs a pass up to its next call, and says whether it has ended.
fn step(pass: &mut Running) -> bool {
    pass.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Undisturbed passes, until one writes nothing.
fn settle(world: &Mutex<World>, policy: Policy) {
    world.lock().unwrap().faulty = false;
    let quiet = (0..4).any(|_| {
        let before = world.lock().unwrap().writes;
        let mut pass = start(world, EVERYTHING, policy);
        while !step(&mut pass) {}
        let world = world.lock().unwrap();
        no_duplicates(&world);
        world.writes == before
    });
    assert!(quiet, "never settles\n{}", world.lock().unwrap());
}

fn no_duplicates(world: &World) {
    let mut members: Vec<&Member> = world.open().flat_map(Record::members).collect();
    members.sort();
    assert!(members.windows(2).all(|pair| pair[0] != pair[1]), "two open pull requests for one rollback\n{world}");
}

fn is_settled(world: &World, policy: Policy, alone: bool) {
    let proposals = &world.proposals;
    for (proposal, member) in proposals.iter().flat_map(|one| one.members.iter().map(move |member| (one, member))) {
        let concerns = |record: &&Record| record.members().contains(member);
        let Some(record) = world.open().find(concerns) else {
            assert!(
                world.records.iter().filter(concerns).any(|record| record.declined.is_some()),
                "a rollback was dropped\n{world}"
            );
            continue;
        };
        let branch = &world.branches[&record.pull.branch];
        if branch.touched {
            assert!(
                record.comments.contains(&Notice::Touched.tag()) && !record.auto_merge,
                "kept hold of a person's branch\n{world}"
            );
            continue;
        }
        assert_eq!((&branch.content, record.members()), (&proposal.content, &proposal.members[..]), "a stale edit");
        assert!(record.labelled || !policy.decorate, "never labelled");
        let returned =
            |other: &Record| matches!(other.pull.state, State::Merged(at) if at < record.opened) && concerns(&other);
        let held = !proposal.warnings.is_empty() || (alone && world.records.iter().any(returned));
        assert!(!(record.auto_merge && (held || !policy.auto_merge)), "auto-merge is on where it must not be");
    }
    for record in world.open() {
        let wanted = |member: &Member| proposals.iter().any(|proposal| proposal.members.contains(member));
        let live = |member: &Member| world.facts.workloads[index_of(member)].phase == Phase::Live;
        let needed = record.members().iter().any(wanted);
        assert!(needed || (record.members().iter().any(live) && !record.auto_merge), "a stale revert is open");
    }
}

fn is_tidy(world: &World, alone: bool) {
    assert_eq!(world.open().count(), 0, "a pull request outlived its rollback");
    assert!(world.branches.values().all(|branch| branch.touched), "a finished branch is left");
    for record in world.records.iter().filter(|_| alone) {
        let said = |tag| record.comments.iter().filter(|comment| **comment == tag).count();
        assert!(said(Notice::CLOSED) <= 1 && said(Notice::Touched.tag()) <= 1, "said something twice");
        let withdrawn = matches!(record.pull.state, State::Closed(_)) && record.declined.is_none();
        assert!(
            !withdrawn || said(Notice::CLOSED) == 1 || world.branches.contains_key(&record.pull.branch),
            "closed without a word"
        );
    }
}

/// Returns how many pull requests it saw.
fn run(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let policy = Policy { auto_merge: rng.bool(), decorate: rng.bool() };
    let (most, calm) = (rng.usize(1..=3), rng.u32(6..40));
    let world = Mutex::new(World::new(rng.fork()));
    (0..3).filter(|_| rng.u32(..3) > 0).for_each(|index| world.lock().unwrap().ship_and_abort(index));

    let mut passes: Vec<Running> = Vec::new();
    for _ in 0..rng.usize(20..200) {
        let turn = rng.usize(..most);
        if rng.u32(..calm) == 0 {
            world.lock().unwrap().something_happens();
        } else if turn >= passes.len() {
            passes.push(start(&world, if most > 1 && rng.u32(..5) == 0 { &[1] } else { EVERYTHING }, policy));
        } else if rng.u32(..30) == 0 || step(&mut passes[turn]) {
            // Dropping a pass that has not ended is a kill.
            drop(passes.swap_remove(turn));
        }
        // Instances that race can each open one before either sees the other's. A lone one never may.
        if most == 1 {
            no_duplicates(&world.lock().unwrap());
        }
    }
    drop(passes);

    settle(&world, policy);
    {
        let mut world = world.lock().unwrap();
        is_settled(&world, policy, most == 1);
        world.facts.workloads.iter_mut().for_each(|workload| workload.phase = Phase::Healthy);
        world.now += SignedDuration::from_hours(2);
    }
    settle(&world, policy);
    let world = world.lock().unwrap();
    is_tidy(&world, most == 1);
    world.records.len()
}

#[test]
fn every_interleaving_settles_with_one_pull_request_for_each_rollback() {
    let runs: Vec<_> =
        (0..RUNS).into_par_iter().map(|seed| (seed, std::panic::catch_unwind(|| run(seed)).ok())).collect();
    let failed: Vec<_> = runs.iter().filter(|(_, pulls)| pulls.is_none()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "{} seeds fail, first {:?}", failed.len(), &failed[..failed.len().min(5)]);
    assert!(
        runs.iter().filter_map(|(_, pulls)| *pulls).sum::<usize>() > RUNS as usize,
        "too little happens to show anything"
    );
}
