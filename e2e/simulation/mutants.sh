#!/usr/bin/env bash
# Turns off one guard at a time, and says how many schedules the simulation needs
# to notice. The source stays as it is: Go compiles an overlay, once, in which
# the variable MUTANT chooses the guard.
#
#   [SCHEDULES=3000] e2e/simulation/mutants.sh [NAME...]
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
all=

# guard NAME PACKAGE OLD NEW replaces the one OLD. In NEW, @ is OLD, and OFF is true when the guard is off.
guard() {
	local package=$2 new=${4//OFF/mutant == \"$1\"} file source
	file=$(grep -lF --exclude='*_test.go' -- "$3" "internal/$package"/*.go || true)
	if [[ ! -f $file ]]; then
		echo "$1: not exactly one file of $package has: $3" >&2
		exit 2
	fi
	if [[ ! -e $scratch/$file ]]; then
		mkdir -p "$scratch/internal/$package"
		cp "$file" "$scratch/$file"
		printf 'package %s\nimport "os"\nvar mutant = os.Getenv("MUTANT")\n' "${package##*/}" >"$scratch/internal/$package/mutant.go"
	fi
	source=$(<"$scratch/$file")
	printf '%s\n' "${source%%"$3"*}${new%%@*}$3${new#*@}${source#*"$3"}" >"$scratch/$file"
	[[ $all == *" $1" ]] || all="$all $1"
}

# What may be applied.
guard digest run 'd.Digest != s.Plan.Digest }' '!(OFF) && @'
guard digest run 'd.Digest != s.Plan.Digest:' '!(OFF) && @'
guard count run 'd.Approve && s.Gate.HasApproved(d.Actor)' '!(OFF) && @'
guard waiver run 'd.Approve && !d.Waiver && s.Gate.Waiver' '!(OFF) && @'
guard owner run 'f.Ledger.Owner == s.Ref ||' 'OFF || @'
guard apply-once run 'case result.Outcome == job.Lost:' '@ if OFF { s.Status = Queued; return }'
guard freeze steps 's.Frozen(freezes) != nil' '!(OFF) && @'
guard cancel control 'if s.Status.Ended() || s.CanceledBy != "" {' 'if OFF && !named { return nil }; @'
guard apply-role broker 'func (c *call) applying(s run.Stack) error {' '@ if OFF { return nil }'
guard plan-role broker 'return r.PlanRole' 'if OFF && c.job.Kind == job.Preview { return r.ApplyRole }; @'

# What is not forgotten, and not applied unasked.
guard unapplied run 'if s.Plan != nil {' 'if OFF { l.Applied = l.Attempted }; @'
guard covered run 'return r.Head == head' 'if OFF { return r.Covered == head }; @'
guard outdated run '!deploy.Local() && r.Order' '!(OFF) && @'
guard follow steps 'r.Request.Kind == run.Deploy && (r.Origin.Pushed' '!(OFF) && @'
guard stopped run 'stop == nil || s.Asked:' 'OFF || @'
guard early-stop control '!repository.Covers(r.Origin.Pushed)' '!(OFF) && @'
guard upstream steps 's.Destroy || len(s.Source.Spec.After) == 0' 'OFF || @'
guard scripts run 'func (l *Ledger) FailScripts(s Stack) {' '@ if OFF { return }'

# What wakes a stack.
guard look-again steps 'return to(in, where), p.Reconcile' 'if OFF { return to(in, where), nil }; @'
guard old-token steps 's.Token != token {' '!(OFF) && @'
guard free-slot steps 'err == nil && len(s.Jobs) > 0 {' '!(OFF) && @'
guard max-jobs steps 'len(slots.Leases) > o.size' '!(OFF) && @'

# What is kept, and what is shown.
guard retention retention 'used[r.ID]' '!(OFF) && @'
guard errored run 'errored != nil && !h.dismissed' '!(OFF) && @'
guard history state 'old.Number > 0' '!(OFF) && @'
guard comment report 'ok && v.FullDiff' 'ok && OFF || @'
guard policy-text report 'v.FullDiff))' 'OFF || @'

replace=$(cd "$scratch" && find internal -name '*.go' | while read -r file; do printf '"%s": "%s",' "$OLDPWD/$file" "$scratch/$file"; done)
printf '{"Replace": {%s}}' "${replace%,}" >"$scratch/overlay.json"
go test -c -vet=off -overlay "$scratch/overlay.json" -o "$scratch/test" ./e2e/simulation

survivors=0
for name in ${*:-$all}; do
	MUTANT=$name "$scratch/test" -test.run Promises -rapid.checks "${SCHEDULES:-3000}" -rapid.shrinktime 1ns >"$scratch/log" || true
	if found=$(grep -m 1 -o 'failed after [0-9]* tests: .*' "$scratch/log"); then
		found=${found#failed after }
		printf '%-12s %5d  %.120s\n' "$name" $((${found%% *} + 1)) "${found#*: }"
	else
		printf '%-12s survives\n' "$name"
		survivors=$((survivors + 1))
	fi
done
[[ $survivors == 0 ]]
