#!/bin/sh
# Installs the gpupart bundle and partitions the GPUs. Meant for user data, before kubelet is started.
set -eu

usage="usage: install.sh [--sha256 SUM] [--no-boot] BUNDLE [OPTION of gpupart install]...
BUNDLE is the .tar.gz from 'make bundle': a file, or a URL together with --sha256."

fail() {
    printf 'install.sh: %s\n' "$*" >&2
    exit 2
}

sum='' boot=yes
while :; do
    case ${1-} in
    --sha256) [ $# -ge 2 ] || fail "$usage"; sum=$2; shift 2 ;;
    --no-boot) boot=no; shift ;;
    -h | --help) echo "$usage"; exit 0 ;;
    '' | -*) fail "$usage" ;;
    *) break ;;
    esac
done
bundle=$1
shift

# An upgrade leaves the GPUs alone, unless it names a profile. So does anything not aimed at this host.
is_wanted=yes
[ ! -e /etc/systemd/system/gpupart-boot.service ] || is_wanted=no
previous=''
for word in "$@"; do
    case "$previous $word" in
    '--root /' | *' --root=/') ;;
    '--root '* | *' --root='* | *' --sim' | *' --sim='* | *' --dry-run' | *' --help' | *' -h') boot=no ;;
    *' --profile' | *' --profile='*) is_wanted=yes ;;
    esac
    previous=$word
done

# Hardened hosts mount their temporary folders noexec.
work=''
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
for parent in "${TMPDIR:-/var/tmp}" /opt /var/lib /run; do
    work=$(mktemp -d "$parent/gpupart-install.XXXXXX" 2>/dev/null) || continue
    printf '#!/bin/sh\n' >"$work/probe" && chmod +x "$work/probe" && "$work/probe" 2>/dev/null && break
    rm -rf "$work"
    work=''
done
[ -n "$work" ] || fail "no temporary folder allows running programs. Set TMPDIR to one that does."

case $bundle in
*://*)
    [ -n "$sum" ] || fail "a download runs as root, so it needs --sha256 SUM."
    curl --fail --silent --show-error --location --retry 5 --connect-timeout 20 --max-time 600 \
        --output "$work/bundle.tar.gz" --url "$bundle" || fail "cannot download $bundle. Check the URL, and that curl is installed."
    bundle=$work/bundle.tar.gz
    ;;
esac
[ -f "$bundle" ] || fail "$bundle is not a file. Name the .tar.gz from 'make bundle'."
if [ -n "$sum" ]; then
    actual=$(sha256sum <"$bundle")
    [ "${actual%% *}" = "$(printf %s "$sum" | tr A-F a-f)" ] || fail "the bundle's SHA-256 is ${actual%% *}, not $sum. Nothing was installed."
fi

tar -xzf - -C "$work" --no-same-owner <"$bundle" || fail "cannot unpack the bundle. Check the file, and the free space in $work."
gpupart=$work/gpupart/bin/gpupart
[ -f "$work/gpupart/bundle.json" ] || fail "that archive is not a gpupart bundle. Name the .tar.gz from 'make bundle'."
"$gpupart" --version >/dev/null || fail "the bundle does not run on this host. It needs: $(cat "$work/gpupart/bundle.json")"

"$gpupart" install "$@"

# Directly, not through its unit: systemd may be waiting for the very user data that runs this.
# As at any boot, a failure must not keep kubelet from starting and reporting it; --hold is for that.
if [ "$boot" = yes ] && [ "$is_wanted" = yes ]; then
    "$gpupart" boot || echo "install.sh: installed, but the GPUs are not partitioned (exit $?). See 'gpupart doctor'." >&2
fi
