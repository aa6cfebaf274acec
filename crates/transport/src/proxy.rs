//! Chooses the proxy for a server as kubectl does: the kubeconfig's `proxy-url`, or else the environment's.

use std::net::{IpAddr, Ipv6Addr};

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::ClientError;

/// `None` for a direct connection. `variable` looks one up in the environment.
pub(crate) fn choose(
    server: &Uri,
    proxy_url: Option<&Uri>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, ClientError> {
    if let Some(url) = proxy_url {
        return parse("its proxy-url", &url.to_string(), server).map(Some);
    }
    let setting = |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|it| !it.is_empty());
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let Some(url) = setting(name) else { return Ok(None) };
    if is_loopback(server) || is_exempt(server, &setting("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    parse(name, &url, server).map(Some)
}

fn parse(source: &'static str, url: &str, server: &Uri) -> Result<Intercept, ClientError> {
    // A password may hold an `@`. Go ends the login at the last one, and hyper at the first.
    let url = url.replacen('@', "%40", url.matches('@').count().saturating_sub(1));
    let proxy = Matcher::builder().all(url).build().intercept(server);
    let is_supported = |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h"));
    proxy.filter(is_supported).ok_or(ClientError::Proxy(source))
}

fn host(server: &Uri) -> &str {
    server.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_loopback(server: &Uri) -> bool {
    host(server) == "localhost" || host(server).parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// hyper's matcher knows domains, addresses and CIDRs. Go, and so kubectl, reads four things differently: an entry may
/// have a port, `*` also covers addresses, `*.example.com` is allowed, and `.example.com` does not cover `example.com`.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let default_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = server.port_u16().unwrap_or(default_port).to_string();
    no_proxy.split(',').map(str::trim).any(|entry| {
        if entry == "*" {
            return true;
        }
        let (pattern, only_port) = split_port(entry);
        let pattern = pattern.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(pattern);
        let is_parent_itself =
            pattern.strip_prefix('.').is_some_and(|parent| parent.eq_ignore_ascii_case(host(server)));
        if only_port.is_some_and(|only| only != port) || is_parent_itself || pattern == "*" {
            return false;
        }
        Matcher::builder().all("any-proxy").no(pattern).build().intercept(server).is_none()
    })
}

/// `host:port` and `[address]:port` have a port. A bare IPv6 address or CIDR has none.
fn split_port(entry: &str) -> (&str, Option<&str>) {
    let Some((host, port)) = entry.rsplit_once(':') else { return (entry, None) };
    let port = Some(port).filter(|port| !port.is_empty());
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) if address.parse::<Ipv6Addr>().is_ok() => (address, port),
        _ if host.contains(':') => (entry, None),
        _ => (host, port),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, environment: &[(&str, &str)]) -> String {
        let variable = |name: &str| environment.iter().find(|(key, _)| *key == name).map(|(_, it)| (*it).to_owned());
        match choose(&server.parse().unwrap(), proxy_url.map(|url| url.parse().unwrap()).as_ref(), variable) {
            Ok(proxy) => proxy.map_or("direct".to_owned(), |proxy| proxy.uri().to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn no_proxy_means_what_it_means_to_kubectl() {
        for (server, no_proxy, is_direct) in [
            ("https://api.example.com:6443", "", false),
            ("https://api.example.com:6443", ",", false),
            ("https://api.example.com:6443", "example.com", true),
            ("https://api.example.com:6443", ",other, EXAMPLE.com ,,", true),
            ("https://api.example.com:6443", "ample.com", false),
            ("https://api.example.com:6443", ".example.com", true),
            ("https://api.example.com:6443", "*.example.com", true),
            ("https://example.com:6443", "example.com", true),
            ("https://example.com:6443", ".example.com", false),
            ("https://example.com:6443", "*.example.com", false),
            ("https://example.com:6443", "*example.com", false),
            ("https://example.com:6443", "example.com:6443", true),
            ("https://example.com:6443", "example.com:443", false),
            ("https://example.com:6443", "*:6443", false),
            ("https://example.com:6443", ":6443", false),
            ("https://example.com", "example.com:443", true),
            ("https://10.1.2.3:6443", "*", true),
            ("https://10.1.2.3:6443", "10.0.0.0/8", true),
            ("https://10.1.2.3:6443", "10.0.0.0/16,10.0.0.0/99", false),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "10.1.2.3:1", false),
            ("https://[fd00::1]:6443", "fd00::/8", true),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "[fd00::1]:443,fd00::2,10.0.0.0/8", false),
            ("https://localhost:6443", "", true),
            ("https://127.9.9.9:6443", "", true),
            ("https://[::1]:6443", "", true),
        ] {
            let expected = if is_direct { "direct" } else { "http://proxy:3128/" };
            let environment = [("HTTPS_PROXY", "proxy:3128"), ("NO_PROXY", no_proxy)];
            assert_eq!(chosen(server, None, &environment), expected, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn proxy_url_comes_first_then_the_upper_case_variable_then_the_lower() {
        let everything = [("HTTPS_PROXY", "http://upper"), ("https_proxy", "http://lower"), ("NO_PROXY", "*")];
        assert_eq!(chosen("https://127.0.0.1", Some("socks5://me:p@ss@own:1080"), &everything), "socks5://own:1080/");
        assert_eq!(chosen("https://api", None, &everything[..2]), "http://upper/");
        assert_eq!(chosen("https://api", None, &[("HTTPS_PROXY", ""), ("https_proxy", "lower")]), "http://lower/");
        assert_eq!(chosen("https://api", None, &[("HTTP_PROXY", "plain"), ("ALL_PROXY", "all")]), "direct");
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_named_by_its_source_and_not_bypassed() {
        assert!(chosen("https://api", Some("ftp://proxy"), &[]).starts_with("its proxy-url is not"));
        assert!(
            chosen("https://api", None, &[("HTTPS_PROXY", "https://me:pw@proxy")]).starts_with("HTTPS_PROXY is not")
        );
    }
}
