# shellcheck shell=bash
# Builds the workspace's programs for hack/lab, hack/demo and hack/bench, from any directory.

# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

# build NAME [CARGO FLAGS...]: builds one program and prints its path. Cargo's own output goes to stderr.
build() (
    set -o pipefail
    cd "$_hack/.." || exit
    # The whole workspace, so that features unify and every script shares one build of the dependencies.
    # A release is built alone, as it is shipped.
    local scope=--workspace
    [[ " $* " == *" release "* ]] && scope=--package=quorate
    cargo build "$scope" --message-format=json-render-diagnostics --bin "$@" |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
)

# build_controller PROFILE: exports QUORATE_BIN, unless the caller has chosen a program already.
build_controller() {
    QUORATE_BIN=${QUORATE_BIN:-$(build quorate --profile "$1")} || return
    export QUORATE_BIN
}
