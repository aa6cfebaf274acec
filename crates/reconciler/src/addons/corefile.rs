//! Takes a Corefile from one CoreDNS release to a later one, by the rules of coredns/corefile-migration v1.0.34.
//!
//! From 1.10 on those rules remove no plugin and no option, and make one change: `endpoint` keeps only its first
//! address, the only one that is used. So a migrated Corefile suits the old release too, and pods of both can run.

use std::net::IpAddr;
use std::ops::Range;

use quorate_api::text;

/// The releases that the rules cover: each minor of CoreDNS 1, with its patches.
const RELEASES: [(u32, &[u32]); 5] =
    [(10, &[0, 1]), (11, &[0, 1, 3, 4]), (12, &[0, 1, 2, 3, 4]), (13, &[0, 1, 2]), (14, &[0, 1, 2, 3, 4, 6])];

/// The plugins that the rules cover, with their options.
const PLUGINS: [(&str, &str); 16] = [
    ("autopath", ""),
    ("cache", "success denial prefetch serve_stale disable servfail keepttl"),
    ("errors", "consolidate stacktrace"),
    (
        "forward",
        "except force_tcp prefer_udp expire max_fails tls tls_servername policy health_check max_concurrent next \
         failfast_all_unhealthy_upstreams",
    ),
    ("health", "lameduck"),
    ("hosts", "ttl no_reverse reload fallthrough"),
    ("k8s_external", "apex ttl fallthrough"),
    (
        "kubernetes",
        "endpoint tls kubeconfig namespaces labels pods endpoint_pod_names ttl noendpoints fallthrough ignore",
    ),
    ("loadbalance", ""),
    ("log", "class"),
    ("loop", ""),
    ("prometheus", ""),
    ("ready", ""),
    ("reload", ""),
    ("rewrite", "type class name answer edns0 ttl cname_target"),
    ("transfer", "to"),
];

pub(super) fn is_covered([major, minor, patch]: [u32; 3]) -> bool {
    major == 1 && RELEASES.iter().any(|(own, patches)| *own == minor && patches.contains(&patch))
}

/// Comments and layout stay. The error says what is malformed, or what the rules do not cover.
pub(super) fn migrate(corefile: &str) -> Result<String, String> {
    let (mut depth, mut plugin, mut has_server, mut awaits_block) = (0_usize, "", false, false);
    let mut cuts = Vec::new();
    for statement in statements(corefile)? {
        let word = |index: usize| statement.get(index).and_then(|span| corefile.get(span.clone())).unwrap_or_default();
        let uncovered = |what: &str| format!("no migration rule covers {what} {:?}", text::printable(word(0), 40));
        match (word(0), depth) {
            ("{", 0) if awaits_block => (depth, has_server, awaits_block) = (1, true, false),
            ("{", 1) if !plugin.is_empty() => depth = 2,
            ("}", 1..) => (depth, plugin) = (depth - 1, ""),
            ("{" | "}", _) => return Err(format!("it cannot be parsed: a {} is out of place", word(0))),
            ("import", 0) => return Err(uncovered("the directive")),
            (_, 0) => awaits_block = true,
            (name, 1) if PLUGINS.iter().any(|(known, _)| *known == name) => plugin = name,
            (_, 1) => return Err(uncovered("the plugin")),
            (option, _) if !has_option(plugin, option) => return Err(uncovered(&format!("the {plugin} option"))),
            ("endpoint", _) => cuts.extend(
                statement.get(1).zip(statement.iter().skip(2).next_back()).map(|(first, last)| first.end..last.end),
            ),
            _ => {}
        }
    }
    if depth > 0 || awaits_block || !has_server {
        return Err("it cannot be parsed: a server block is missing or not closed".to_owned());
    }
    let mut migrated = corefile.to_owned();
    for cut in cuts.into_iter().rev() {
        // A brace may follow a quotation at once, and must not become part of the word before.
        let touches_brace = corefile.get(cut.end..).is_some_and(|rest| rest.starts_with(['{', '}']));
        migrated.replace_range(cut, if touches_brace { " " } else { "" });
    }
    Ok(migrated)
}

fn has_option(plugin: &str, option: &str) -> bool {
    let is_listed =
        |(name, options): &(&str, &str)| *name == plugin && options.split_whitespace().any(|own| own == option);
    PLUGINS.iter().any(is_listed) || (plugin == "hosts" && option.parse::<IpAddr>().is_ok())
}

/// The words of each statement. One ends with its line, and a brace is a statement of its own.
fn statements(corefile: &str) -> Result<Vec<Vec<Range<usize>>>, String> {
    let (mut statements, mut current) = (Vec::new(), Vec::new());
    let mut chars = corefile.char_indices().peekable();
    while let Some((start, first)) = chars.next() {
        match first {
            '\n' => statements.push(std::mem::take(&mut current)),
            '#' => while chars.next_if(|(_, c)| *c != '\n').is_some() {},
            '"' => loop {
                match chars.next().ok_or("it cannot be parsed: a quotation is not closed")? {
                    (_, '\\') => drop(chars.next()),
                    (last, '"') => break current.push(start..last + 1),
                    _ => {}
                }
            },
            _ if first.is_whitespace() || first == '\u{feff}' => {}
            _ => {
                while chars.next_if(|(_, c)| !c.is_whitespace() && *c != '#').is_some() {}
                let word = start..chars.peek().map_or(corefile.len(), |(end, _)| *end);
                if matches!(corefile.get(word.clone()), Some("{" | "}")) {
                    statements.extend([std::mem::take(&mut current), vec![word]]);
                } else {
                    current.push(word);
                }
            }
        }
    }
    statements.push(current);
    statements.retain(|statement| !statement.is_empty());
    Ok(statements)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_further_endpoints_go() {
        let corefile = "# ours {\r\n.:53 example.org {\r\n  log . \"{remote} }\"\n  health { lameduck 5s }\n  hosts {\n    ::1 é\n  }\n  \
                        kubernetes cluster.local {\n    endpoint https://a https://b # two\n    pods insecure\n  }\n}";
        assert_eq!(migrate(corefile), Ok(corefile.replace(" https://b", "")));
    }

    #[test]
    fn what_is_malformed_or_not_covered_is_named() {
        for (corefile, fault) in [
            (". {\n proxy . 192.0.2.1\n}", "the plugin \"proxy\""),
            (". {\n kubernetes {\n upstream\n }\n}", "the kubernetes option \"upstream\""),
            ("import custom/*.server", "the directive \"import\""),
            (". {\n errors", "not closed"),
            (". {\n errors\n}\n}", "a } is out of place"),
            (". {\n log \"open\n}", "quotation"),
            ("", "missing"),
            ("{\n errors\n}", "a { is out of place"),
            (". {\n {\n }\n}", "a { is out of place"),
            (". {\n}\nexample.org", "missing"),
            (". {\n}\nexample.org {", "not closed"),
            (". {\n hosts {\n nowhere\n }\n}", "the hosts option \"nowhere\""),
            (". {\n cache {\n ::1 a\n }\n}", "the cache option \"::1\""),
            (". {\n cache {\n lameduck 5s\n }\n}", "the cache option \"lameduck\""),
        ] {
            assert!(migrate(corefile).unwrap_err().contains(fault), "{corefile}");
        }
    }

    #[test]
    fn a_byte_order_mark_and_an_escaped_quote_are_read_as_coredns_reads_them() {
        assert!(migrate("\u{feff}import all").unwrap_err().contains("the directive \"import\""));
        let corefile = ". {\n log \"a \\\" }\"\n kubernetes {\n endpoint a \"b c\"\n }\n}";
        assert_eq!(migrate(corefile), Ok(corefile.replace(" \"b c\"", "")));
    }

    /// The tokens of a text with their lines, after the lexer of the Caddy that CoreDNS is built on.
    fn tokens(corefile: &str) -> Vec<(usize, String)> {
        let (mut tokens, mut token) = (Vec::new(), String::new());
        let (mut line, mut quoted, mut escaped, mut comment) = (0, false, false, false);
        for c in corefile.chars().chain(['\n']) {
            let ends = if quoted { c == '"' && !escaped } else { c.is_whitespace() };
            comment = c != '\n' && (comment || (c == '#' && !quoted));
            escaped = quoted && !escaped && c == '\\';
            if ends {
                tokens.extend((!token.is_empty()).then(|| (line, std::mem::take(&mut token))));
                (quoted, line) = (false, line + usize::from(c == '\n'));
            } else if !comment {
                quoted |= c == '"' && token.is_empty();
                token.push(c);
            }
        }
        tokens
    }

    const ARGUMENTS: &str = r#"([ \t]{1,2}(https://[aé]|"([a {}#]|\\"){0,3}")){0,3}"#;
    const LINE_END: &str = r#"( ?#[ a{}"]{0,3})?\r?\n"#;

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn coredns_reads_the_same_tokens_but_for_further_endpoints(
            options in prop::collection::vec(("endpoint|namespaces", ARGUMENTS, LINE_END), 1..4),
            closes_at_once: bool,
        ) {
            let lines: String = options.into_iter().flat_map(<[String; 3]>::from).collect();
            let mut corefile = format!(".:53 {{\nkubernetes {{\n{lines}");
            // A quotation needs no space after it.
            if closes_at_once && corefile.trim_end().ends_with('"') && !lines.lines().last().unwrap().contains('#') {
                corefile.truncate(corefile.trim_end().len());
            }
            corefile.push_str("}\n}\n");
            let before = tokens(&corefile);
            let is_further = |index: usize| {
                let earlier: Vec<_> = before[..index].iter().filter(|(line, _)| *line == before[index].0).collect();
                earlier.len() > 1 && earlier[0].1 == "endpoint" && before[index].1 != "}"
            };
            let expected: Vec<_> = (0..before.len()).filter(|index| !is_further(*index)).map(|index| before[index].clone()).collect();
            prop_assert_eq!(migrate(&corefile).map(|migrated| tokens(&migrated)), Ok(expected));
        }

        #[test]
        fn any_text_is_refused_in_one_line_or_kept_whole(text in r#"(\. \{\n|errors|import|\{|\}|"|\\|#| |\n|\PC|\x1b){0,12}"#) {
            match migrate(&text) {
                Ok(migrated) => prop_assert_eq!(migrated, text),
                Err(fault) => prop_assert!(!fault.contains(char::is_control), "{}", fault),
            }
        }

        #[test]
        fn a_second_migration_changes_nothing(options in r#"(endpoint|pods|é|"|\\|#|\{|\}| |\n){0,12}"#) {
            if let Ok(once) = migrate(&format!(". {{\nkubernetes {{\nendpoint a {options}\n}}\n}}")) {
                prop_assert_eq!(migrate(&once), Ok(once));
            }
        }
    }
}
