//! The restore's planner, against every order of events.

use quorate_api::restore::Source;
use quorate_sim::restore::{Scope, check};

const SURVIVOR: Scope = Scope { members: 3, source: Source::Survivor, rollback: false, hides_hosts: false };

#[test]
fn no_crash_or_returning_host_breaks_a_rule() {
    let backup = Scope { source: Source::Backup, ..SURVIVOR };
    for scope in [SURVIVOR, backup, Scope { rollback: true, ..backup }, Scope { members: 1, rollback: true, ..backup }]
    {
        let summary = check(scope).unwrap_or_else(|error| panic!("{scope:?}: {error}"));
        eprintln!("{scope:?}: {summary:?}");
        assert!(summary.complete > 0, "{scope:?}");
    }
}

#[test]
fn a_planner_that_takes_a_deleted_machine_for_a_stopped_host_is_caught() {
    let error = check(Scope { hides_hosts: true, ..SURVIVOR }).unwrap_err().to_string();
    assert!(error.starts_with("a seed exists while the old cluster could serve"), "{error}");
}
