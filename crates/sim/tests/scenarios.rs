//! Each script in test/scenarios breaks no rule, and prints what is checked in beside it.

use std::fs;
use std::path::Path;

use quorate_sim::system_under_test::SystemUnderTest;
use quorate_sim::{replay, scenario};

const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../test/scenarios");

#[test]
fn scenarios_print_what_is_checked_in() {
    let paths = fs::read_dir(SCENARIOS).unwrap().map(|entry| entry.unwrap().path());
    let scripts: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "txt")).collect();
    assert!(!scripts.is_empty());
    let mut system = SystemUnderTest::default();
    for script in scripts {
        let outcome = scenario::play(&mut system, &fs::read_to_string(&script).unwrap()).unwrap();
        assert_eq!(outcome.finding, None, "{}\n{}", script.display(), outcome.text);
        let expected = fs::read_to_string(script.with_extension("out")).unwrap_or_default();
        assert!(
            outcome.text == expected,
            "{} prints this now. If that is right, run hack/generate\n{}",
            script.display(),
            outcome.text
        );
    }
}

#[test]
fn a_script_that_cannot_be_played_names_its_line_and_the_fix() {
    let cases = [
        ("", "line 1: begin with a line such as"),
        ("given 2 replicas", "line 1: replicas: use 1, 3, 5 or 7"),
        ("given 1 replica, maxSurge 0", "line 1: maxSurge: use 1"),
        ("# why\ngiven 1 replica\nm2 dies # a remark", "line 3: `m2 dies` cannot happen now. These can:\n  m1 dies"),
        ("given 1 replica\nrun until m2 boots", "line 2: the run came to rest before `m2 boots`"),
    ];
    for (script, expected) in cases {
        let error = format!("{:#}", scenario::play(&mut SystemUnderTest::default(), script).err().unwrap());
        assert!(error.starts_with(expected), "{error}");
    }
    let typo =
        scenario::play(&mut SystemUnderTest::default(), "given 1 replica, new\nrun until m1 bots").err().unwrap();
    assert!(format!("{typo:#}").ends_with("Did you mean `m1 boots`?"), "{typo:#}");
}

#[test]
fn the_model_allows_a_recorded_soak_and_not_what_cannot_happen() {
    let history = fs::read_to_string(Path::new(SCENARIOS).join("soak.jsonl")).unwrap();
    let tally = replay::replay(&history).unwrap();
    assert_eq!(tally["member-removed"], history.matches("member-removed").count());

    for (left_out, refused) in
        [("hook-released", "host-off"), ("host-on", "member-added"), ("member-added", "member-promoted")]
    {
        let kept: Vec<&str> = history.lines().filter(|line| !line.contains(left_out)).collect();
        let error = replay::replay(&kept.join("\n")).unwrap_err().to_string();
        assert!(error.contains(&format!("does not allow {refused}")), "{error}");
    }
}

#[test]
fn the_model_allows_a_join_that_goes_on_once_its_host_is_back() {
    let history = |events: &[&str]| {
        let lines = (0..).zip(events).map(|(number, event)| {
            let words: Vec<&str> = event.split(' ').collect();
            serde_json::json!({"at": number * 10, "event": words[0], "machine": words[1], "fault": "power-off"})
        });
        replay::replay(&lines.map(|line| line.to_string()).collect::<Vec<_>>().join("\n"))
    };
    let first = ["machine-created c-1", "host-on c-1", "member-added c-1", "member-promoted c-1", "node-ref c-1"];
    let cut = ["machine-created c-2", "host-on c-2", "member-added c-2", "fault c-2"];

    history(&[&first[..], &cut, &["fault-cleared c-2", "member-promoted c-2"]].concat()).unwrap();
    let error = history(&[&first[..], &cut, &["member-promoted c-2"]].concat()).unwrap_err().to_string();
    assert!(error.starts_with("line 10: the model does not allow member-promoted of c-2"), "{error}");
}
