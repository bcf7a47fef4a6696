package engine

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/testkit"
)

type noLog struct{}

func (noLog) Stream() (io.Writer, func()) { return io.Discard, func() {} }
func (noLog) Say(string, ...any)          {}

func TestAnInitThatNeverEndsIsStopped(t *testing.T) {
	usual := initTimeout
	defer func() { initTimeout = usual }()
	initTimeout = 100 * time.Millisecond
	dir := t.TempDir()
	program := filepath.Join(dir, "terraform")
	if err := os.WriteFile(program, []byte("#!/bin/sh\nexec /bin/sleep 600\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	// A variable keeps terraform-exec from asking this stand-in for its version.
	cli := &CLI{Binary: Binary{Name: Terraform, Path: program}, Dir: dir, Env: map[string]string{"TF_VAR_a": "1"}, Grace: time.Second, Log: noLog{}}
	if err := cli.Init(t.Context(), InitOptions{}); err == nil || !strings.Contains(err.Error(), "init did not end within the limit") {
		t.Errorf("got %v", err)
	}
}

func TestASilentMirrorIsGivenUp(t *testing.T) {
	usual := bounded.Transfer
	defer func() { bounded.Transfer = usual }()
	bounded.Transfer.Stall = 50 * time.Millisecond
	_, err := Finder{CacheDir: t.TempDir(), Mirror: "http://" + testkit.Silent(t), Install: true}.Find(t.Context(), OpenTofu, "")
	if _, overdue := errors.AsType[bounded.Overdue](err); !overdue {
		t.Errorf("got %v", err)
	}
}
