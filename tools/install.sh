#!/usr/bin/env bash
# Usage: tools/install.sh NAME...
# Puts terraform, tofu, node, golangci-lint, conftest or mailpit in .tools/bin, and
# providers or aws-provider in .tools/plugins. "engine" is tofu, unless either engine is there already.
# "terraforms" puts other releases of Terraform in .tools/terraforms, which is not for PATH.
# A program comes from PATH, else from conda-forge, else from its maker's
# checksummed release. TOOLS_MIRROR replaces "https:/" in the makers' addresses.
set -euo pipefail

terraform_version=1.15.5
# The tests also take these through a run: old ones, one with a fault of its own, and the newest.
terraform_releases="1.3.9 1.5.7 1.10.0 $terraform_version"
tofu_version=1.11.5
node_version=22.20.0
lint_version=2.12.2
mailpit_version=1.30.1
null_version=3.3.0
archive_version=2.8.0
aws_version=6.46.0

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools
mkdir -p "$tools/bin"
scratch=$(mktemp -d "$tools/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
export CHECKPOINT_DISABLE=1

say() { echo "tools: $*" >&2; }
die() {
	say "$@"
	exit 1
}

os=$(uname -s | tr '[:upper:]' '[:lower:]')
case $(uname -m) in
x86_64 | amd64) arch=amd64 node_arch=x64 ;;
aarch64 | arm64) arch=arm64 node_arch=arm64 ;;
*) arch=$(uname -m) node_arch=$(uname -m) ;;
esac

# usable PATH MAJOR MINOR succeeds if the program runs and is at least that version.
usable() {
	local said pattern='(^|v|version )([0-9]+)\.([0-9]+)\.[0-9]'
	[ -x "$1" ] && said=$("$1" --version 2>/dev/null </dev/null) || return 1
	if [[ $said =~ $pattern ]]; then
		((BASH_REMATCH[2] * 1000 + BASH_REMATCH[3] >= $2 * 1000 + $3))
	else
		# A build from source, such as conda-forge's golangci-lint, states no version.
		[[ $said == *"(devel)"* ]]
	fi
}

# from_path NAME MAJOR MINOR links the first usable program of that name.
from_path() {
	local found
	while IFS= read -r found; do
		if [[ $found == /* ]] && ! [ "$found" -ef "$tools/bin/$1" ] && usable "$found" "$2" "$3"; then
			ln -sfn "$found" "$tools/bin/$1"
			return
		fi
	done < <(type -ap "$1")
	return 1
}

# from_conda DIR PACKAGE... installs packages in .tools/conda/DIR.
from_conda() {
	local prefix=$tools/conda/$1
	shift
	command -v micromamba >/dev/null || return 1
	say "installing $* from conda-forge"
	rm -rf "$prefix"
	micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 && return
	say "conda-forge did not supply $*"
	return 1
}

fetch() {
	local url=${TOOLS_MIRROR:-https:/}/$1
	if command -v curl >/dev/null; then
		curl -fsSL --retry 2 --connect-timeout 20 -o "$2" "$url"
	else
		wget -q -O "$2" "$url"
	fi || die "cannot download $url with curl or wget: install the program yourself, and put it on PATH"
}

sha256() {
	if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1
}

# from_release DIR BASE ARCHIVE SUMS unpacks a checked release as .tools/releases/DIR.
from_release() {
	local dir=$tools/releases/$1 archive=$scratch/$3 into=$scratch/$1 listed
	say "downloading $3"
	fetch "$2/$4" "$scratch/sums"
	fetch "$2/$3" "$archive"
	listed=$(awk -v name="$3" '$2 == name { print $1 }' "$scratch/sums")
	[ -n "$listed" ] && [ "$listed" = "$(sha256 "$archive")" ] || die "$3 does not match its checksum in $4"
	mkdir -p "$into" "$tools/releases"
	if [[ $3 == *.tar.gz ]]; then
		tar -xzf "$archive" -C "$into" --strip-components 1
	elif command -v unzip >/dev/null; then
		unzip -q "$archive" -d "$into"
	else
		python3 -m zipfile -e "$archive" "$into" || die "cannot unpack $3: install unzip"
		chmod +x "$into"/*
	fi
	rm -rf "$dir"
	mv "$into" "$dir"
}

from_hashicorp() {
	from_release "$1" "releases.hashicorp.com/$1/$2" "$1_$2_${os}_$arch.zip" "$1_$2_SHA256SUMS"
}

# program NAME MAJOR MINOR PACKAGE SUBDIR COMMAND... obtains a program. COMMAND
# downloads its release, which has it in SUBDIR.
program() {
	local name=$1 major=$2 minor=$3 package=$4 dir=../releases/$1/$5
	shift 5
	if usable "$tools/bin/$name" "$major" "$minor" || from_path "$name" "$major" "$minor"; then
		return
	elif from_conda "${package%%[=>]*}" "$package"; then
		dir=../conda/${package%%[=>]*}/bin
	else
		"$@"
	fi
	ln -sfn "$dir/$name" "$tools/bin/$name"
	if [ "$name" = node ]; then
		ln -sfn "$dir/npm" "$tools/bin/npm"
	fi
	usable "$tools/bin/$name" "$major" "$minor" || die "$tools/bin/$name does not run on this machine"
}

# provider NAME VERSION fills the mirror. The engines follow no links to directories in it.
provider() {
	local name=terraform-provider-$1 from registry dir
	local leaf=hashicorp/$1/$2/${os}_$arch
	if [ -d "$tools/plugins/registry.terraform.io/$leaf" ] && [ -d "$tools/plugins/registry.opentofu.org/$leaf" ]; then
		return
	elif from_conda "$name" "$name=$2"; then
		from=$tools/conda/$name/plugins/registry.terraform.io/$leaf
	else
		from_hashicorp "$name" "$2"
		from=$tools/releases/$name
	fi
	for registry in registry.terraform.io registry.opentofu.org; do
		dir=$tools/plugins/$registry/$leaf
		mkdir "$scratch/$registry"
		# The AWS provider is over 1 GB, so a hard link is tried first.
		ln -L "$from/$name"* "$scratch/$registry/" 2>/dev/null || cp -fL "$from/$name"* "$scratch/$registry/"
		rm -rf "$tools/plugins/$registry/hashicorp/$1"
		mkdir -p "${dir%/*}"
		mv "$scratch/$registry" "$dir"
	done
}

# terraform_release VERSION links exactly that release as .tools/terraforms/VERSION.
terraform_release() {
	local link=$tools/terraforms/$1 name=terraform-$1 dir=conda/terraform-$1/bin
	[ -x "$link" ] && return
	if ! from_conda "$name" "terraform==$1"; then
		from_release "$name" "releases.hashicorp.com/terraform/$1" "terraform_$1_${os}_$arch.zip" "terraform_$1_SHA256SUMS"
		dir=releases/$name
	fi
	mkdir -p "$tools/terraforms"
	ln -sfn "../$dir/terraform" "$link"
}

obtain() {
	case $1 in
	terraform)
		program terraform 1 10 "terraform=$terraform_version" . from_hashicorp terraform "$terraform_version"
		;;
	terraforms)
		local release
		for release in $terraform_releases; do terraform_release "$release"; done
		;;
	tofu)
		program tofu 1 10 "opentofu=$tofu_version" . from_release tofu \
			"github.com/opentofu/opentofu/releases/download/v$tofu_version" \
			"tofu_${tofu_version}_${os}_$arch.zip" "tofu_${tofu_version}_SHA256SUMS"
		;;
	engine)
		# The examples need no more than terraform_data.
		local found
		for found in "$(command -v terraform)" "$(command -v tofu)" "$tools/bin/terraform" "$tools/bin/tofu"; do
			if usable "$found" 1 4; then return; fi
		done
		obtain tofu
		;;
	node)
		program node 20 0 "nodejs>=22" bin from_release node "nodejs.org/dist/v$node_version" \
			"node-v$node_version-$os-$node_arch.tar.gz" SHASUMS256.txt
		;;
	golangci-lint)
		program golangci-lint 2 12 "golangci-lint=$lint_version" . from_release golangci-lint \
			"github.com/golangci/golangci-lint/releases/download/v$lint_version" \
			"golangci-lint-$lint_version-$os-$arch.tar.gz" "golangci-lint-$lint_version-checksums.txt"
		;;
	mailpit)
		# Asked for its version, Mailpit looks for a newer one online, so any will do.
		if [ -x "$tools/bin/mailpit" ] || command -v mailpit >/dev/null; then return; fi
		[ -x "$tools/conda/mailpit/bin/mailpit" ] || from_conda mailpit "mailpit=$mailpit_version" ||
			die "install Mailpit and put it on PATH, or install micromamba"
		ln -sfn ../conda/mailpit/bin/mailpit "$tools/bin/mailpit"
		;;
	providers)
		provider null "$null_version"
		provider archive "$archive_version"
		;;
	aws-provider) provider aws "$aws_version" ;;
	conftest)
		[ -x "$tools/conda/conftest/bin/conftest" ] || from_conda conftest conftest || die "install micromamba to get Conftest"
		ln -sfn ../conda/conftest/bin/conftest "$tools/bin/conftest"
		;;
	*) die "unknown tool \"$1\": choose from terraform, terraforms, tofu, engine, providers, aws-provider, node, golangci-lint, conftest and mailpit" ;;
	esac
}

[ $# -gt 0 ] || die "usage: tools/install.sh NAME..."
for wanted in "$@"; do
	obtain "$wanted"
done
