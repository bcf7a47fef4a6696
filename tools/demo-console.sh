#!/usr/bin/env bash
# Serves a copy of examples/monorepo with a run waiting, and opens the console.
# It serves until Ctrl-C, and then removes the copy. Run it with make demo-console.
set -euo pipefail

source "$(dirname "${BASH_SOURCE[0]}")/demo-repo.sh"
unset STEPFORM_SERVER STEPFORM_DATA STEPFORM_TOKEN
person=demo@example.com

cat >"$home/deployment.yaml" <<YAML
version: 1
repositories:
  - {name: monorepo, provider: git, url: '${repo//\'/\'\'}', branch: main, poll: 5s}
people:
  - {email: $person}
admins: [$person]
rules:
  - match: "**"
    approval: {allow_self: true}
YAML

: >"$home/serve.json"
# In a process group of its own, the server gets one signal and stops in good order.
set -m
"$stepform" serve --json --config "$home/deployment.yaml" --data "$data" --listen "${LISTEN:-127.0.0.1:0}" \
	</dev/null >"$home/serve.json" 2>"$home/serve.log" &
server=$!
set +m
finish() {
	kill "$server" 2>/dev/null || true
	wait "$server" || true
	rm -rf "$home"
}
trap finish EXIT
trap 'exit 0' INT TERM

die() {
	echo "demo: $1" >&2
	tail -n 20 "$home"/*.log >&2
	exit 1
}

# await WHAT COMMAND... repeats a command until it succeeds.
await() {
	local what=$1 deadline=$((SECONDS + 300))
	shift
	until "$@"; do
		kill -0 "$server" 2>/dev/null || die "the server has stopped"
		[ "$SECONDS" -lt "$deadline" ] || die "$what did not come"
		sleep 0.5
	done
}

# first NAME prints the first string with that name in the JSON on standard input.
first() { tr ',' '\n' | sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p" | sed -n 1p; }
ask() { STEPFORM_TOKEN=$token "$stepform" "$@" --server "$url" --json </dev/null 2>>"$home/client.log"; }
newest_run_is() { [ "$(ask runs | first status)" = "$1" ]; }

await "the server's address" grep -q '"url"' "$home/serve.json"
url=$(first url <"$home/serve.json")
token=$("$stepform" token "$person" --data "$data")
await "the first look at the repository" newest_run_is succeeded

say "Deploying a network and two services, so that there is something to change"
status=0
ask run --all >"$home/run.json" || status=$?
# The services plan once the network is applied, so they ask in a later round.
while [ "$status" -eq 3 ]; do
	status=0
	ask approve "$(first id <"$home/run.json")" >/dev/null || status=$?
done
[ "$status" -eq 0 ] || die "the first deploy failed"

say "Pushing a change that destroys a subnet"
echo 'zones = { a = 0, c = 2, d = 3 }' >network/zones.auto.tfvars
git add --all
git commit -q -m "Leave zone b for zones c and d"
await "the plan" newest_run_is awaiting_approval

say "The run waits for you. This link signs you in, once:"
"$stepform" console "$person" --data "$data"
printf '\nA commit in %q starts another run. Ctrl-C stops the demo and removes its files.\n' "$repo"
wait "$server"
