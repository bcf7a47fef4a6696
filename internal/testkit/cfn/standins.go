package cfn

import (
	"os"
	"path/filepath"
	"testing"
)

// StandIns returns a directory for STEPFORM_BINARIES, which spares a test of the
// template the cross-compiling. Each program prints its name and $STEPFORM_JOB.
func StandIns(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"steps", "review", "broker", "web", "events", "runner"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho "+name+" \"$STEPFORM_JOB\"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
