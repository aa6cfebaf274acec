//! A sample of the fleet's histories, and proof that its checks can fail.

use quorate_sim::fleet::{self, Sabotage};

#[test]
fn the_first_hundred_histories_break_no_rule() {
    (0..100).try_for_each(fleet::run).unwrap_or_else(|story| panic!("{story}"));
}

#[test]
fn the_second_hundred_histories_break_no_rule() {
    (100..200).try_for_each(fleet::run).unwrap_or_else(|story| panic!("{story}"));
}

#[test]
fn a_seed_tells_the_same_story_each_time() {
    let story = fleet::story(1);
    assert!(story.contains("Quorate sets c") && story == fleet::story(1), "{story}");
}

#[test]
fn each_spoilt_decision_breaks_its_rule() {
    // The seed only says where to begin the search.
    for (sabotage, seed, rule) in [
        (Sabotage::IgnoreMaxConcurrent, 0, "than maxConcurrent"),
        (Sabotage::IgnoreMaxFailed, 292, "once maxFailed have failed"),
        (Sabotage::IgnoreBudget, 10, "than the budget"),
        (Sabotage::IgnorePause, 7, "A paused, deleted or invalid upgrade"),
        (Sabotage::SkipSoak, 7, "The canaries pass first"),
        (Sabotage::CountOnePass, 0, "shortens a validation"),
        (Sabotage::CountThroughRestart, 48, "shortens a validation"),
        (Sabotage::SeeNoFailure, 1, "No step is taken without its validation"),
        (Sabotage::BlameTheCluster, 12, "Every wait has a cause"),
        (Sabotage::WriteTheTarget, 1, "No minor is skipped"),
        (Sabotage::WriteTheTarget, 22, "No worker is ahead"),
        (Sabotage::SetNoHook, 3, "No healthy worker goes"),
        (Sabotage::LeaveHooks, 2, "No hook is left behind"),
        (Sabotage::NeverTimeOut, 0, "is said to have failed"),
        (Sabotage::AlwaysPublish, 0, "At rest nothing is written"),
    ] {
        let is_caught = |seed| fleet::broken_rule(seed, Some(sabotage)).is_some_and(|broken| broken.contains(rule));
        assert!((seed..seed + 2000).any(is_caught), "{sabotage:?} goes unnoticed");
    }
}

#[test]
fn a_broken_rule_is_told_with_only_the_events_that_it_needs() {
    let story = (0..300).find_map(|seed| fleet::run_sabotaged(seed, Some(Sabotage::AlwaysPublish)).err()).unwrap();
    let first_step = story.lines().find(|line| line.contains(" s  ")).unwrap();
    assert!(first_step.ends_with("Faults and edits stop") && story.contains("BROKEN: At rest"), "{story}");
}
