#!/bin/sh
# Installs or upgrades trainvitals-agent as a systemd service. Settings, options and state are kept.
#
#   sudo sh install.sh [--commands none|builtin|all] [--node NAME] [--console URL] [--allow-http]
#
# Without TRAINVITALS_ENROLLMENT_TOKEN the agent collects and sends, but takes no batch jobs.
set -eu

console=@CONSOLE@
sha256=@SHA256@
root=${TRAINVITALS_INSTALL_ROOT:-}
token=${TRAINVITALS_ENROLLMENT_TOKEN:-}
program=$root/usr/local/bin/trainvitals-agent
settings=$root/etc/trainvitals
state=$root/var/lib/trainvitals-agent
unit=$root/etc/systemd/system/trainvitals-agent.service

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

installed() {
    [ ! -e "$unit" ] || sed -n "s/^ExecStart=.* $1 \([^ ]*\).*/\1/p" "$unit"
}

read_options() {
    # An upgrade must not widen what the node runs, or rename it.
    commands=$(installed --commands)
    commands=${commands:-builtin}
    node=$(installed --node)
    allow_http=
    if grep -qs '^ExecStart=.* --allow-http' "$unit"; then allow_http=yes; fi
    while [ $# -gt 0 ]; do
        case $1 in
        --allow-http) allow_http=yes ;;
        --commands | --node | --console)
            [ $# -ge 2 ] || fail "$1 needs a value"
            case $1 in
            --commands) commands=$2 ;;
            --node) node=$2 ;;
            --console) console=${2%/} ;;
            esac
            shift
            ;;
        *) fail "unknown option $1" ;;
        esac
        shift
    done
    # These end up in the unit, where spaces, % and $ mean something.
    case $commands in none | builtin | all) ;; *) fail "--commands must be none, builtin or all" ;; esac
    case $node in -* | *[!A-Za-z0-9._-]*) fail "--node may hold letters, digits, dots, - and _" ;; esac
    case $console in *[!]A-Za-z0-9._:/~[-]*) fail "the console's address has an odd character" ;; esac
    case $token in *[!A-Za-z0-9._-]*) fail "TRAINVITALS_ENROLLMENT_TOKEN is not a token" ;; esac
    case $console in
    https://* | http://localhost | http://localhost:* | http://127.0.0.1 | http://127.0.0.1:*) ;;
    http://*)
        [ -n "$allow_http" ] ||
            fail "$console has no TLS, so anyone on the way could run code here; add --allow-http to accept that"
        ;;
    *) fail "--console must start with https://" ;;
    esac
}

find_python() {
    for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9; do
        if python=$(command -v $name) && "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))'; then
            return
        fi
    done
    fail "Python 3.9 or later is needed, and none is on PATH"
}

download() {
    mkdir -p "${program%/*}"
    "$python" -I - "$console/agent/trainvitals-agent.pyz" "$sha256" "$program.new" <<'PYTHON'
import hashlib, sys, urllib.request

url, expected, path = sys.argv[1:]
try:
    content = urllib.request.urlopen(url, timeout=60).read()
except Exception as error:
    sys.exit(f"install.sh: cannot download {url}: {error}")
if hashlib.sha256(content).hexdigest() != expected:
    sys.exit(f"install.sh: {url} does not match its checksum; fetch install.sh again")
with open(path, "wb") as file:
    file.write(content)
PYTHON
    chmod 755 "$program.new"
}

# Done here and not by the service, so that the node never keeps a token that could enrol others.
enrol() {
    TRAINVITALS_ENROLLMENT_TOKEN=$token "$python" "$program.new" enroll --state-dir "$state" \
        --console "$console" --commands "$commands" ${node:+--node "$node"} ${allow_http:+--allow-http} || {
        rm -f "$program.new"
        fail "nothing was installed"
    }
}

write_settings() (
    mkdir -p "$settings"
    umask 077
    [ -e "$settings/conf_plugin.json" ] || cat >"$settings/conf_plugin.json" <<JSON
{
    "PrometheusRdmaCounterCollectorEnabled": false,
    "PrometheusNormalCollectorEnabled": false,
    "PrometheusUserPasswordUrlList": []
}
JSON
    touch "$settings/agent.env"
    if grep -qs '"enrolled": true' "$state/credential.json"; then
        sed -i '/^TRAINVITALS_ENROLLMENT_TOKEN=/d' "$settings/agent.env"
    fi
)

write_unit() {
    options="--config $settings/conf_plugin.json --state-dir $state --pod-dir $root/run/trainvitals"
    options="$options${node:+ --node $node}"
    if [ -e "$state/credential.json" ]; then
        options="$options --console $console --commands $commands${allow_http:+ --allow-http}"
    fi
    mkdir -p "${unit%/*}"
    cat >"$unit" <<UNIT
[Unit]
Description=Trainvitals node agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=$python $program serve $options
EnvironmentFile=-$settings/agent.env
Restart=always
RestartSec=3
# Running commands, and the guard that resumes profiling, must outlive the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
UNIT
}

main() {
    read_options "$@"
    [ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run this as root"
    command -v systemctl >/dev/null || fail "systemd is needed; without it, run the .pyz file yourself"
    umask 022
    find_python
    download
    [ -z "$token" ] || enrol
    mv -f "$program.new" "$program"
    write_settings
    write_unit
    systemctl daemon-reload
    systemctl enable trainvitals-agent.service
    systemctl restart trainvitals-agent.service
    echo "Installed $("$python" "$program" version). Its settings are in $settings/conf_plugin.json."
}

# Last, so that a download cut short runs nothing.
main "$@" </dev/null
