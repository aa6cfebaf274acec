# shellcheck shell=bash
# shellcheck disable=SC2154 # script.rs puts the variables and the function fetch above the first line.
#
# Runs once on the seed, with the root of its file system as the argument. It fetches a snapshot, restores it into etcd's data
# directory, and runs `kubeadm init` on that. Comments and indentation are removed before it is sent, and every byte counts.
set -euo pipefail
root=${1%/}
config=$root$config
log=$root/var/log/quorate-restore.log
work=
exec 3>&2 >"$log" 2>&1

# The report of a failure starts with the name of the step. STEPS in mod.rs has the words for each.
finish() {
    status=$?
    rm -rf "$work"
    if ((status)); then
        { echo "$step" && tail -n 15 "$log"; } | tee "$log.end" >&3
        [[ -z $report_url ]] || curl -fsS -m 30 ${tls:+"$tls"} -T "$log.end" "$report_url"
    fi
    exit "$status"
}
trap finish EXIT

# Under Ignition the network may not be up yet.
retry() {
    for _ in {1..9}; do
        "$@" && return
        sleep 3
    done
    "$@"
}

# The manifest that kubeadm would write has the member's name, peer URL, data directory and image, with the user's patches applied.
step=config
kubeadm init phase etcd local --config "$config"
manifest=$(<"$root/etc/kubernetes/manifests/etcd.yaml")
rm "$root/etc/kubernetes/manifests/etcd.yaml"
field() { sed -n "s/^[ -]*$1//p" <<<"$manifest" | tail -n 1; }
name=$(field --name=)
peer=$(field --initial-advertise-peer-urls=)
data=$root$(field --data-dir=)
image=$(field 'image: ')

step=data
[[ ! -e $data/member ]]
mkdir -p "$data"
work=$(mktemp -d -p "$data")

# Only the tools of the member's own minor write data that it can read, and a host has those only in etcd's image.
step=image
ctr=(ctr -a "$socket" -n k8s.io)
[[ $("${ctr[@]}" images ls -q "name==$image") ]] || retry kubeadm config images pull --config "$config"
tool() { "${ctr[@]}" run --rm --net-host --mount "type=bind,src=$work,dst=/w,options=rbind:rw" "$image" "restore$RANDOM" "$@"; }
# Older images have no etcdutl.
utl=etcdutl
help=$(tool $utl snapshot restore --help) || { utl=etcdctl && help=$(tool $utl snapshot restore --help); }

fetch

# A new cluster id, from the work folder's random name, keeps the old members out. Clients that have seen later revisions than the
# snapshot's must list again, so the revision jumps ahead and all before it counts as compacted. etcd 3.4 cannot do that.
step=restore
flags=(--initial-cluster-token "$work")
[[ $help != *bump-revision* ]] || flags+=(--mark-compacted --bump-revision "$bump")
tool $utl snapshot restore /w/db --data-dir /w/data --name "$name" --initial-cluster "$name=$peer" --initial-advertise-peer-urls "$peer" "${flags[@]}"
mv "$work/data/member" "$data"
rm -r "$work"

step=init
kubeadm init --config "$config" --skip-token-print --ignore-preflight-errors "DirAvailable-${data//\//-}"
rm -r "$root/etc/qrs"
