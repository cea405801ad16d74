# Sourced by the checks of an installed a2a-mesh.

fail() {
    echo "failed: $*" >&2
    exit 1
}

# Repeats a command until it succeeds, for at most a minute.
await() {
    deadline=$(($(date +%s) + 60))
    until "$@" >/dev/null 2>&1; do
        [ "$(date +%s)" -lt $deadline ] || fail "waited a minute for: $*"
        sleep 0.2
    done
}

# The command in the other arguments must succeed, and print the first.
expect() {
    wanted=$1
    shift
    found=$("$@") || fail "$*"
    [ "$found" = "$wanted" ] || fail "$* printed '$found' and not '$wanted'"
}
