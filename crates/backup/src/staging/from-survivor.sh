# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # This goes between the variables of script.rs and seed.sh.

# Saves the survivor's snapshot as $work/db. No client has seen a revision far beyond it.
fetch() {
    step=reach
    kubeadm init phase certs etcd-healthcheck-client --config "$config"
    cp "$root$pki"/etcd/{ca.crt,healthcheck-client.*} "$work"
    retry reach
    step=save
    ask snapshot save /w/db
    bump=1000000000
}

reach() {
    for url in $survivor; do ask endpoint status && return; done
}

ask() { tool etcdctl --endpoints "$url" --cacert /w/ca.crt --cert /w/healthcheck-client.crt --key /w/healthcheck-client.key "$@"; }
