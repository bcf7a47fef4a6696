package enginetest

import (
	"runtime"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/testkit"
)

// The script ends in exec, so that signals reach the engine itself.
const script = `#!/bin/sh
case "$1 $2" in
"version -json")
	echo '{"terraform_version":"@VERSION","platform":"@PLATFORM","provider_selections":{}}'
	exit ;;
"version "* | "-version "* | "--version "*)
	printf '@TITLE v@VERSION\non @PLATFORM\n'
	exit ;;
esac
echo "@NAME @VERSION $1" >>@LOG
if grep -qs required_version ./*.tf ./*.tf.json ./*.tofu; then
	echo 'terraform { required_version = ">= 0" }' >zz_enginetest_override.tf
fi
exec @REAL "$@"
`

func (s *Server) wrapper(r Release) []byte {
	title := "Terraform"
	if r.Name == engine.OpenTofu {
		title = "OpenTofu"
	}
	quote := func(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
	return []byte(strings.NewReplacer(
		"@NAME", r.Name, "@TITLE", title, "@VERSION", r.Version, "@PLATFORM", runtime.GOOS+"_"+runtime.GOARCH,
		"@LOG", quote(s.callLog), "@REAL", quote(testkit.Program(s.t, testkit.Engines[r.Name])),
	).Replace(script))
}
