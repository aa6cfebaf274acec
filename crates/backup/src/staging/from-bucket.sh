# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # This goes between the variables of script.rs and seed.sh.

# Downloads the staged snapshot as $work/db. Clients may have seen any revision below $first_revision.
fetch() {
    step=download
    retry curl -fsS --connect-timeout 10 -y 60 ${tls:+"$tls"} -o "$work/copy" "$url"
    step=verify
    sha256sum -c <<<"$sha256  $work/copy"
    step=unpack
    openssl enc -d -aes-256-ctr -K "$key" -iv 00000000000000000000000000000000 <"$work/copy" | gzip -d >"$work/db"
    revision=$(tool "$utl" snapshot status -w json /w/db | sed -n 's/.*"revision":\([0-9]*\).*/\1/p')
    bump=$((first_revision > revision ? first_revision - revision : 1000000000))
}
