package git

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAFileIsChangedByARenameOfItsDirectory(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	err := errors.Join(os.Mkdir(at("conf"), 0o755), os.Mkdir(at("prod"), 0o755), os.WriteFile(at("kept"), nil, 0o644),
		os.WriteFile(at("conf/app"), []byte("dev1"), 0o644), os.WriteFile(at("prod/app"), []byte("prod"), 0o644))
	before, beforeErr := TakeSnapshot(dir, nil, nil)
	// The files of one checkout often have one time.
	twin := before["conf/app"]
	twin.Changed = before["prod/app"].Changed
	before["conf/app"] = twin
	err = errors.Join(err, beforeErr, os.RemoveAll(at("conf")), os.Rename(at("prod"), at("conf")))
	after, afterErr := TakeSnapshot(dir, before, nil)
	if err := errors.Join(err, afterErr); err != nil {
		t.Fatal(err)
	}
	changes := after.Since(before)
	if got, want := fmt.Sprint(changes.Removed, slices.Sorted(maps.Keys(changes.Written))), "[conf/app prod] [conf conf/app]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
