//! Slow links, black holes, proxies and a throttled management cluster.
