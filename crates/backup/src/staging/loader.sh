# shellcheck shell=bash
# shellcheck disable=SC2154 # script.rs sets the variables above the first line.
#
# A seed that needs the bucket anyway downloads the rest of its script from there, and runs it only if its hash is right.
set -e
for _ in {1..10}; do
    code=$(curl -fsS -m 30 ${tls:+"$tls"} "$code_url") && break
    sleep 3
done
[[ $(sha256sum <<<"$code") == "$code_sha256"* ]]
eval "$code"
