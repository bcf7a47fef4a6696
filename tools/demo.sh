#!/usr/bin/env bash
# Takes a copy of examples/monorepo through plan, approval and apply with
# bin/stepform. It leaves the copy behind, to play with. Run it with make demo.
set -euo pipefail

source "$(dirname "${BASH_SOURCE[0]}")/demo-repo.sh"

# try ARGS... shows a command and runs it, leaving its exit status in $status.
try() {
	printf '\n$ stepform %s\n' "$*"
	status=0
	"$stepform" "$@" --data "$data" || status=$?
}

say "A network and two services that read it, in a new Git repository: $repo"
if [ -t 0 ] && [ -t 1 ]; then
	try run
else
	exec </dev/null
	try run
	if [ "$status" -eq 3 ]; then
		run=$("$stepform" runs --json --data "$data" | tr ',' '\n' | sed -n 's/.*"id": *"\([^"]*\)".*/\1/p' | sed -n 1p)
		# The services plan once the network is applied, so they ask in a later round.
		for _ in 1 2 3 4 5; do
			[ "$status" -eq 3 ] || break
			say "The run waits for approval. There is no terminal, so the demo approves by itself."
			try approve "$run"
		done
	fi
fi

if [ "$status" -eq 0 ]; then
	say "A second run finds nothing to do."
	try run
fi
if [ "$status" -eq 0 ]; then
	say "To go on, change a stack and run again:"
else
	say "The run did not finish (exit status $status). To look into it or go on:"
fi
printf '  export PATH=%q:"$PATH":%q\n  cd %q\n' "$root/bin" "$root/.tools/bin" "$repo"
cat <<'TEXT'
  echo 'replicas = 5' > services/api/scale.auto.tfvars
  git add . && git commit -m "Scale the API"
  stepform run --data ../data
  stepform runs --data ../data

TEXT
printf 'To clean up: rm -rf %q\n' "$home"
exit "$status"
