# Installs packages on a host for --install, in an environment of our own, which can also import what the host has.
# `base` is the host's interpreter and `own` is our folder. The arguments are a Python version, or `keep` for the
# host's own, and then the requirements. Without uv, it prints the kind of machine and exits 99.

find_uv() {
    uv=$(command -v uv) && return
    uv=$own-uv/bin/uv
    [ -x "$uv" ] || "$base" -m pip install --quiet --target "$own-uv" uv || { uname -sm; exit 99; }
}

make_environment() {
    rm -rf "$own"
    if [ "$1" != keep ]; then
        "$uv" venv --quiet --python "$1" "$own"
        return
    fi
    # Not --system-site-packages, which would miss the packages of a `base` that is itself a virtual environment.
    folders=$("$base" -I -c 'import site; print(site.getsitepackages() + [site.getusersitepackages()] * (site.PREFIXES[0] == site.sys.base_prefix))')
    "$uv" venv --quiet --python "$("$base" -I -c 'import sys; print(sys.executable)')" "$own"
    packages=$("$own/bin/python" -I -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    printf 'import site; list(map(site.addsitedir, reversed(%s)))\n' "$folders" >"$packages/host.pth"
}

main() {
    set -eu
    mkdir -p "${own%/*}"
    find_uv
    if [ "$1" != keep ] || [ ! -x "$own/bin/python" ]; then
        make_environment "$1"
    fi
    shift
    # A torch that has to be installed is the build for this host's GPU driver.
    UV_TORCH_BACKEND=${UV_TORCH_BACKEND:-auto} "$uv" pip install --quiet --python "$own/bin/python" "$@"
}

# Our input ends early only if the launcher has gone, and ssh passes on no signal.
{
    exec 3<&0
    { while read -r _; do :; done; kill 0; } <&3 >/dev/null 2>&1 &
    trap 'kill $!' EXIT
    main "$@" </dev/null
    exit
}
