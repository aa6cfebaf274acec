//! Weekly hours, on real clocks.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use quorate_api::control_plane::Window;
use serde_json::json;

use crate::schedule::Schedule;

/// Each is like `Sat,Sun 22:00 04:00 Europe/Berlin`, with `*` for every day.
fn windows(sketches: &[&str]) -> Vec<Window> {
    let window = |sketch: &&str| {
        let words: Vec<_> = sketch.split(' ').collect();
        let days: Vec<_> = words[0].split(',').filter(|day| *day != "*").collect();
        serde_json::from_value(json!({"days": days, "start": words[1], "end": words[2], "timeZone": words[3]})).unwrap()
    };
    sketches.iter().map(window).collect()
}

/// Each case is a time in UTC and the next opening, or `open`.
#[track_caller]
fn check(sketches: &[&str], cases: &[(&str, &str)]) {
    let windows = windows(sketches);
    for (now, expected) in cases {
        let opens = Schedule::of(&windows).unwrap().closed_until(format!("{now}Z").parse().unwrap());
        assert_eq!(
            opens.map_or("open".to_owned(), |it| it.time().strftime("%FT%R").to_string()),
            *expected,
            "at {now}"
        );
    }
}

#[test]
fn a_window_across_midnight_belongs_to_the_day_on_which_it_opens() {
    let cases = [
        ("2027-01-02T20:59:59", "2027-01-02T21:00"),
        ("2027-01-02T21:00", "open"),
        ("2027-01-02T23:00", "open"),
        ("2027-01-03T02:59:59", "open"),
        ("2027-01-03T03:00", "2027-01-09T21:00"),
        ("2027-01-03T22:00", "2027-01-09T21:00"),
        ("2027-01-02T01:00", "2027-01-02T21:00"),
    ];
    check(&["Sat 22:00 04:00 Europe/Berlin"], &cases);
    check(&["Sun 23:00 01:00 UTC"], &[("2027-01-04T00:30", "open")]);
    check(&["Sat 00:00 24:00 UTC"], &[("2027-01-02T23:59:59", "open"), ("2027-01-03T00:00", "2027-01-09T00:00")]);
    check(
        &["Mon 09:00 10:00 Pacific/Auckland"],
        &[("2027-01-03T20:00", "open"), ("2027-01-03T21:00", "2027-01-10T20:00")],
    );
}

/// In Berlin, 2027-03-28 has no 02:00 to 03:00, and 2027-10-31 has two.
#[test]
fn a_window_follows_the_clocks_through_daylight_saving_time() {
    let spring = [
        ("2027-03-27T20:00", "2027-03-27T21:00"),
        ("2027-03-28T01:59", "open"),
        ("2027-03-28T02:00", "2027-04-03T20:00"),
    ];
    check(&["Sat 22:00 04:00 Europe/Berlin"], &spring);
    check(
        &["Sat 22:00 04:00 Europe/Berlin"],
        &[("2027-10-31T02:59", "open"), ("2027-10-31T03:00", "2027-11-06T21:00")],
    );
    check(&["Sun 02:30 04:00 Europe/Berlin"], &[("2027-03-28T00:00", "2027-03-28T01:00")]);
    check(&["Sun 02:15 02:45 Europe/Berlin"], &[("2027-03-21T02:00", "2027-04-04T00:15")]);
    check(
        &["Sun 02:15 02:45 Europe/Berlin"],
        &[("2027-10-31T00:00", "2027-10-31T00:15"), ("2027-10-31T00:45", "2027-10-31T01:15")],
    );
    check(&["Sun 01:00 02:30 Europe/Berlin"], &[("2027-10-31T00:30", "2027-10-31T01:00")]);
}

#[test]
fn any_of_several_will_do_and_none_means_always() {
    let both = ["Tue 01:00 02:00 UTC", "* 09:00 10:00 Asia/Tokyo"];
    check(
        &both,
        &[("2027-01-05T00:30", "open"), ("2027-01-05T01:30", "open"), ("2027-01-05T02:00", "2027-01-06T00:00")],
    );
    check(&[], &[("2027-01-05T02:00", "open")]);
}

#[test]
fn a_fault_names_its_field() {
    for (sketch, field) in [
        ("* 01:00 02:00 Europe/Berlim", "timeZone: \"Europe/Berlim\" is not known"),
        ("* 01:00 02:00 Etc/Unknown", "timeZone"),
        ("* 1am 02:00 UTC", "start"),
        ("* 01:00 25:00 UTC", "end"),
    ] {
        let fault = Schedule::of(&windows(&["* 01:00 02:00 UTC", sketch])).err().unwrap().message;
        assert!(fault.starts_with(&format!("spec.rollout.windows[1].{field}")), "{fault}");
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_next_opening_is_the_first_open_quarter_of_an_hour(
        (start, length) in (0..96, 1..96),
        day in "Sat|Sun|[*]",
        (zone, change) in prop::sample::select(&[
            ("Europe/Berlin", "2027-03-28"), ("Europe/Berlin", "2027-10-31"),
            ("America/Santiago", "2027-09-05"), ("Australia/Lord_Howe", "2027-04-04"),
        ][..]),
        offset in -100..30_i32,
    ) {
        let clock = |quarter: i32| format!("{:02}:{:02}", quarter % 96 / 4, quarter % 4 * 15);
        let windows = windows(&[&format!("{day} {} {} {zone}", clock(start), clock(start + length))]);
        let (schedule, quarter) = (Schedule::of(&windows).unwrap(), SignedDuration::from_mins(15));
        let now = format!("{change}T00:00Z").parse::<Timestamp>().unwrap() + quarter * offset;
        let opens = schedule.closed_until(now).map_or(now, |it| it.time());
        prop_assert_eq!(schedule.closed_until(opens), None);
        for earlier in (0..).map(|count| now + quarter * count).take_while(|time| *time < opens).step_by(3) {
            prop_assert_eq!(schedule.closed_until(earlier).map(|it| it.time()), Some(opens));
        }
    }
}
