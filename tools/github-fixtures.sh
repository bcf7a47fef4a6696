#!/usr/bin/env bash
# Installs into .tools GitHub's OpenAPI description and example webhooks, which the
# tests tagged "deployed" read. The versions are pinned in tools/github-fixtures/.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
lists=$root/tools/github-fixtures
target=$root/.tools/github

if cmp -s "$lists/package-lock.json" "$target/installed"; then
	exit 0
fi
if ! command -v npm >/dev/null; then
	echo "github-fixtures: npm is not installed: install Node.js 20 or later" >&2
	exit 1
fi
echo "github-fixtures: installing GitHub's API description and example webhooks" >&2
mkdir -p "$target"
rm -f "$target/installed"
cp "$lists/package.json" "$lists/package-lock.json" "$target/"
npm ci --prefix "$target" --silent --ignore-scripts --no-audit --no-fund
# The copies with every reference written out are most of the 400 MB, and are not read.
rm -f "$target"/node_modules/@octokit/openapi/generated/*.deref.json
cp "$lists/package-lock.json" "$target/installed"
