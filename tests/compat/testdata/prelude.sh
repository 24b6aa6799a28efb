# Every script starts with this. It has bash, and its standard output is its result.
set -euo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
export LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive
cd "$(mktemp -d)"
chmod 755 .

# await repeats a command until it succeeds, for up to $patience seconds.
await() {
  local deadline=$((SECONDS + ${patience:-30}))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { "$@" >&2; return; }
    sleep 0.05
  done
}
