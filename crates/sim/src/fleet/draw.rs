//! From a seed to a fleet and its history.

use fastrand::Rng;

use super::controller::{Aim, Fault, Mishap, Watch};
use super::event::{Edit, Event, Incident, Spot};
use super::setup::{Kind, Order, Release, Rules, Setup, Shape};
use super::world::{Actors, MAX_CLUSTERS};

/// v1.32.0
const BASE: u8 = 64;

#[derive(Clone, Copy)]
enum Theme {
    Mishap(Aim),
    Crash,
    Stall(Watch),
    LostStatus,
    Sickness,
    Blip,
    BadImage,
    Shortage,
    Recovery,
    Pause,
    NewPath,
    NewLimit,
    Deletion,
    Turnover,
    ClusterPause,
    Window,
    Relabelling,
    Bump,
    Revert,
    Commit,
}

/// Themes that bear on one another. A history draws from two of these, since a bug needs its causes close together.
const THEME_SETS: [&[Theme]; 17] = {
    #[allow(clippy::enum_glob_use, reason = "a list of variants")]
    use Theme::*;
    [
        &[Mishap(Aim::Version), Stall(Watch::Groups), BadImage],
        &[Mishap(Aim::Version), Mishap(Aim::UpgradeStatus), Sickness, Crash],
        &[Mishap(Aim::Hook), Mishap(Aim::UpgradeStatus), Deletion],
        &[Mishap(Aim::ControlPlane), Commit, ClusterPause],
        &[Mishap(Aim::ControlPlane), Stall(Watch::ControlPlanes), Commit, Sickness, Recovery],
        &[Stall(Watch::Upgrades), Pause],
        &[Stall(Watch::Clusters), Turnover, Relabelling],
        &[Sickness, Blip, Recovery],
        &[Crash, Blip],
        &[BadImage, Shortage, Recovery],
        &[Window, Commit],
        &[LostStatus],
        &[NewPath],
        &[Revert],
        &[Bump, Revert, ClusterPause],
        &[NewLimit, Turnover, Stall(Watch::Groups), Stall(Watch::ControlPlanes)],
        &[Relabelling, Deletion, NewPath, Pause],
    ]
};

pub fn history(seed: u64) -> (Setup, Vec<Event>) {
    let rng = &mut Rng::with_seed(seed);
    let mut shapes: Vec<Shape> = (0..pick(rng, &[1, 2, 2, 2, 3, 3, 4])).map(|_| shape(rng)).collect();
    let soak = one_in(rng, 3).then(|| pick(rng, &[0, 20, 30]));
    let canary = rng.usize(..shapes.len());
    shapes[canary].is_canary = true;
    let order = Order {
        path: path(rng),
        max_concurrent: pick(rng, &[1, 1, 2, 3]),
        max_failed: pick(rng, &[1, 1, 2]),
        soak,
        is_paused: false,
        skips_worker_minors: one_in(rng, 4),
        rules: rules(rng),
    };
    let budget = one_in(rng, 3).then(|| pick(rng, &[1, 1, 2]));

    let themes = [pick(rng, &THEME_SETS), pick(rng, &THEME_SETS)].concat();
    let (mut events, rate, is_uneven) = (Vec::new(), pick(rng, &[0.1, 0.25, 0.5]), rng.bool());
    for _ in 0..rng.usize(5..45) {
        while rng.f64() < rate {
            let theme = pick(rng, &themes);
            events.push(event(rng, theme, shapes.len()));
        }
        let mut runs = || !is_uneven || !one_in(rng, 4);
        let actors = Actors { cluster_api: runs(), control_planes: runs(), upgrade: runs() };
        events.push(Event::Tick { seconds: pick(rng, &[10, 10, 10, 10, 10, 10, 5, 5, 1, 100]), actors });
    }
    (Setup { shapes, order, budget }, events)
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn rules(rng: &mut Rng) -> Rules {
    Rules { passes: pick(rng, &[1, 2, 2, 2, 3]), interval: pick(rng, &[5, 10]), ignores_known_pod: rng.bool() }
}

fn path(rng: &mut Rng) -> Vec<Release> {
    let steps: [&[u8]; 8] = [&[2], &[2], &[2], &[2, 4], &[2, 4], &[3, 4], &[1], &[1, 2]];
    let steps = if one_in(rng, 40) { &[2, 4, 6, 8] } else { pick(rng, &steps) };
    steps.iter().map(|step| Release(BASE + step)).collect()
}

fn shape(rng: &mut Rng) -> Shape {
    let (release, has_topology) = (Release(BASE + if one_in(rng, 10) { 2 } else { 0 }), one_in(rng, 6));
    let mut groups = vec![(Kind::ControlPlane, release, if one_in(rng, 10) { 3 } else { 1 })];
    for _ in 0..pick(rng, &[0, 1, 1, 2, 2, 2]) {
        let lag = if has_topology { 0 } else { pick(rng, &[0, 0, 0, 0, 0, 0, 2, 6]) };
        let kind = if one_in(rng, 5) { Kind::Pool } else { Kind::Deployment };
        groups.push((kind, Release(release.0 - lag), pick(rng, &[0, 1, 1, 1, 1, 1, 2, 2])));
    }
    Shape { groups, has_topology, is_canary: one_in(rng, 8), rules: one_in(rng, 4).then(|| rules(rng)) }
}

fn spot(rng: &mut Rng) -> Spot {
    let (group, host) = (pick(rng, &[0, 1, 1, 2]), rng.usize(..6));
    let (node, pod) = (Spot::Node(group, host), Spot::NodePod(group, host));
    pick(rng, &[node, node, node, pod, pod, pod, Spot::ClusterPod, Spot::KnownPod, Spot::Link])
}

fn event(rng: &mut Rng, theme: Theme, clusters: usize) -> Event {
    let (site, group, ticks) = (rng.usize(..clusters), rng.usize(..6), pick(rng, &[0, 1, 2, 4, 8]));
    let incident = |incident| Event::In(site, incident);
    match theme {
        Theme::Mishap(aim) => Event::Fault(Fault {
            aim,
            writes_to_skip: pick(rng, &[0, 0, 1, 2]),
            mishap: pick(rng, &[Mishap::Refused, Mishap::NoReply, Mishap::CrashBefore, Mishap::CrashAfter]),
            ticks,
        }),
        Theme::Crash => Event::Crash { ticks },
        Theme::Stall(watch) => Event::Stall { watch, ticks: ticks + 1 },
        Theme::LostStatus => Event::LoseStatus { of_all: rng.bool() },
        Theme::Sickness => incident(Incident::Sicken { spot: spot(rng), flaps: one_in(rng, 4) }),
        Theme::Blip => incident(Incident::Blip(spot(rng))),
        Theme::BadImage => incident(Incident::BreakImage(pick(rng, &[0, 1, 1, 1, 2]))),
        Theme::Shortage => incident(pick(rng, &[Incident::LoseCapacity(group), Incident::LoseWorker(group)])),
        Theme::Recovery => incident(Incident::Recover),
        Theme::Pause => Event::Edit(Edit::TogglePause),
        Theme::NewPath if one_in(rng, 4) => {
            Event::Edit(Edit::Path(vec![Release(BASE + 2), Release(BASE + pick(rng, &[0, 6]))]))
        }
        Theme::NewPath => Event::Edit(Edit::Path(path(rng))),
        Theme::NewLimit => Event::Edit(Edit::MaxConcurrent(rng.usize(1..=3))),
        Theme::Deletion if one_in(rng, 3) => Event::DeleteUpgrade,
        Theme::Deletion => Event::CreateUpgrade,
        Theme::Turnover if one_in(rng, 3) => Event::Leave(site),
        Theme::Turnover => Event::Arrive(rng.usize(..MAX_CLUSTERS.min(clusters + 1)), shape(rng)),
        Theme::ClusterPause => incident(Incident::TogglePause),
        Theme::Window => incident(Incident::ToggleWindow),
        Theme::Relabelling => incident(Incident::ToggleSelection),
        Theme::Bump => incident(Incident::Bump),
        Theme::Revert => incident(Incident::Revert(group)),
        Theme::Commit => Event::OutdateAll,
    }
}
