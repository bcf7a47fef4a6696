# shellcheck shell=bash
# Sourced by the demos. Copies examples/monorepo into a new Git repository, $repo,
# inside a temporary directory, $home, and goes there.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
stepform=${DEMO_BINARY:-$root/bin/stepform}
PATH=$PATH:$root/.tools/bin

say() { printf '\n== %s\n' "$*"; }

[ -x "$stepform" ] || {
	echo "demo: $stepform is not built: run make demo" >&2
	exit 1
}

temp=${TMPDIR:-/tmp}
home=$(mktemp -d "${temp%/}/stepform-demo.XXXXXX")
repo=$home/monorepo
data=$home/data
cp -R "$root/examples/monorepo" "$repo"
cd "$repo"
# Whatever a plain engine left in the example is not part of it.
find . \( -name .terraform -o -name '*.tfstate*' \) -prune -exec rm -rf {} +

# The user's hooks, signing and identity, or the lack of one, must not matter.
for variable in $(git rev-parse --local-env-vars); do unset "$variable"; done
git init -q --template=
git symbolic-ref HEAD refs/heads/main
git config user.name "Stepform demo"
git config user.email demo@example.com
git config commit.gpgsign false
git config core.hooksPath .git/hooks
git config core.excludesFile /dev/null
git add --all
git commit -q -m "Add a network and two services"
