//! What an operator can do. The advice for each wait comes from the reconciler's table.

use quorate_controller::Key;
use quorate_reconciler::WaitReason;

pub const NO_CONTROLLER: &str = "If this stays, check that the controller runs and that its flags cover this cluster.";

pub const MISSED_DEADLINE: &str = "The progress deadline has passed";

/// Its commands can be pasted as they are.
pub fn advice(reason: WaitReason, key: &Key) -> String {
    reason.advice().replace("NAME", &format!("{} -n {}", key.name, key.namespace))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn each_command_that_is_advised_can_be_run_as_it_stands() {
        for reason in WaitReason::ALL {
            let text = advice(*reason, &Key::new("prod", "demo"));
            for line in text.split('`').skip(1).step_by(2) {
                assert!(line.contains(" demo -n prod") || line.ends_with(" -A"), "{line}");
                assert_eq!(crate::Cli::try_parse_from(line.split(' ')).err().map(|it| it.to_string()), None, "{line}");
            }
        }
    }
}
