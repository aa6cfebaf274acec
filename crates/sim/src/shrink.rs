//! Makes a failing history shorter.

/// Removes ever shorter runs of events for as long as the remainder still fails. Assumes that `events` fails.
pub fn shrink<Event: Clone>(mut events: Vec<Event>, mut fails: impl FnMut(&[Event]) -> bool) -> Vec<Event> {
    loop {
        let before = events.len();
        let lengths =
            std::iter::successors(Some(before.div_ceil(2)), |length| (*length > 1).then(|| length.div_ceil(2)));
        for length in lengths.filter(|length| *length > 0) {
            let mut start = 0;
            while start < events.len() {
                let rest = [&events[..start], &events[(start + length).min(events.len())..]].concat();
                if fails(&rest) { events = rest } else { start += length }
            }
        }
        if events.len() == before {
            return events;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_the_failure_needs_is_left() {
        let fails = |events: &[u32]| events.contains(&7) && events.contains(&58);
        assert_eq!(super::shrink((0..100).collect(), fails), [7, 58]);
    }
}
