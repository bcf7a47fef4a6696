package runner

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/providercache"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/brokertest"
	"github.com/stepform/stepform/internal/text"
)

const (
	otherPlatform = "h1:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
	// altered is a provider that leaves a mark if it is ever started.
	altered = "#!/bin/sh\ntouch \"$SCRATCH/ran\"\n"
	// refusal is in what either engine says of a package that its lock file does not name.
	refusal = "checksums"
)

// mirrored is a rig whose stack needs the null provider, which must be downloaded.
type mirrored struct {
	*rig
	mirror *testkit.NetworkMirror
	// byHand counts the downloads of the bare engine.
	byHand int
}

func (r *rig) useMirror() *mirrored {
	m := &mirrored{rig: r, mirror: testkit.ServeProviders(r)}
	r.opts.Environ = append(r.opts.Environ, m.mirror.Env...)
	r.write("main.tf", `resource "null_resource" "a" {}`)
	return m
}

// pin is a lock file's entry, in another layout than the engine's.
func (m *mirrored) pin(name string, hashes ...string) string {
	host := map[string]string{"terraform": "registry.terraform.io", "opentofu": "registry.opentofu.org"}[m.work.Stack.Engine]
	return fmt.Sprintf("provider \"%s/hashicorp/%s\" {\n  version = %q\n  hashes = [\"%s\"]\n}\n", host, name, m.mirror.Version(name), strings.Join(hashes, `", "`))
}

func (m *mirrored) lock(text string) { m.write(providercache.LockFile, text) }

// lockElsewhere commits a lock file that knows this platform's package only as a zip.
func (m *mirrored) lockElsewhere() { m.lock(m.pin("null", otherPlatform, m.mirror.ZipHash("null"))) }

// lockHere commits the lock file that the bare engine makes, and returns its "h1:".
func (m *mirrored) lockHere() string {
	m.Helper()
	text := m.read(m.initByHand(), providercache.LockFile)
	m.lock(text)
	return text[strings.Index(text, "h1:"):][:len(otherPlatform)]
}

// initByHand runs the bare engine's init in a fresh copy of the stack, which it returns.
func (m *mirrored) initByHand(args ...string) string {
	m.Helper()
	dir, before := m.TempDir(), m.mirror.Downloads()
	m.must(os.CopyFS(dir, os.DirFS(filepath.Join(m.source, m.work.Stack.Dir))))
	m.bare(dir, append([]string{"init"}, args...)...)
	m.byHand += m.mirror.Downloads() - before
	return dir
}

func (m *mirrored) bare(dir string, args ...string) {
	m.Helper()
	cmd := exec.Command(m.program, args...)
	cmd.Dir, cmd.Env = dir, append(slices.Clone(m.opts.Environ), "HOME="+m.scratch)
	if out, err := cmd.CombinedOutput(); err != nil {
		m.Fatalf("%s by hand: %v\n%s", args[0], err, out)
	}
}

func (m *mirrored) downloaded(want int) {
	m.Helper()
	if n := m.mirror.Downloads() - m.byHand; n != want {
		m.Errorf("%d downloads, want %d", n, want)
	}
}

func (r *rig) previewAtOnce(n int) {
	r.Helper()
	waits := map[*brokertest.Job]func() error{}
	for range n {
		j := r.add(job.Preview)
		waits[j] = r.start(r.Context(), j)
	}
	for _, wait := range waits {
		r.must(wait())
	}
	for j := range waits {
		r.ended(j, job.Succeeded)
	}
}

// stored describes the programs in the cache, so that a rewrite shows.
func (r *rig) stored() (list []string) {
	r.must(filepath.WalkDir(r.opts.CacheDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(entry.Name(), "terraform-provider-") {
			info, _ := entry.Info()
			list = append(list, fmt.Sprint(path, info.ModTime(), info.Size()))
		}
		return err
	}))
	return list
}

// The one program and the one zip in a store.
const storedProgram, storedZip = "packages/*/*/*/*/*/*/terraform-provider-*", "zips/*/*/*/*/*.zip"

func (r *rig) inStore(store, pattern string) string {
	r.Helper()
	found, _ := filepath.Glob(filepath.Join(r.opts.CacheDir, "providers", store, pattern))
	if len(found) != 1 {
		r.Fatalf("the store %s has %v", store, found)
	}
	return found[0]
}

// spoil changes a store's program, as a write through a link would.
func (r *rig) spoil(store string) {
	r.Helper()
	program := r.inStore(store, storedProgram)
	r.must(os.Remove(program))
	r.must(os.WriteFile(program, []byte(altered), 0o755))
}

func (r *rig) ranNothingAltered() {
	r.Helper()
	if _, err := os.Stat(filepath.Join(r.scratch, "ran")); err == nil {
		r.Error("an altered provider was run")
	}
}

func TestTheConfigurationSeesTheLockFileOfAFreshClone(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m := r.useMirror()
		h1, zh := m.lockHere(), m.mirror.ZipHash("null")
		complete := r.read(r.source, "envs/app", providercache.LockFile)
		const archive = `data "archive_file" "z" {
		  count       = 0
		  type        = "zip"
		  source_dir  = "none"
		  output_path = "none"
		}
		terraform {
		  required_providers {
		    null = { version = ">= 3.0" }
		  }
		}`
		for _, c := range []struct {
			name, lock, more string
			downloads        int
		}{
			{name: "none", downloads: 1},
			{name: "complete", lock: complete},
			{name: "saved on Windows", lock: "\ufeff# ours\r\n" + strings.ReplaceAll(m.pin("null", h1, zh), "\n", "\r\n")},
			{name: "out of order", lock: m.pin("null", zh, h1)},
			{name: "from another platform", lock: m.pin("null", otherPlatform, zh)},
			{name: "with a pin too many", lock: m.pin("null", otherPlatform, zh) + m.pin("archive", otherPlatform)},
			{name: "with a pin too few", lock: complete, more: archive, downloads: 1},
			{name: "half from another platform", lock: complete + m.pin("archive", otherPlatform, m.mirror.ZipHash("archive")), more: archive},
		} {
			r.write("main.tf", fmt.Sprintf(`resource "null_resource" "a" {
			  triggers = { case = %q, planned = filesha256(".terraform.lock.hcl") }
			  provisioner "local-exec" {
			    command = "{ echo ${self.triggers.planned} ${filesha256(".terraform.lock.hcl")}; cat .terraform.lock.hcl; } >\"$SCRATCH/seen\"; test ! -e .terraform/plugin_path"
			  }
			}
			%s`, c.name, c.more))
			if m.lock(c.lock); c.lock == "" {
				r.must(os.Remove(filepath.Join(r.source, "envs/app", providercache.LockFile)))
			}
			bare, before := r.read(m.initByHand(), providercache.LockFile), m.mirror.Downloads()
			planned := r.plan()
			r.lacks(planned.Log()+r.run(r.addApply(planned), job.Succeeded).Log(), "Error", "again")
			if got, want := r.read(r.scratch, "seen"), fmt.Sprintf("%x %[1]x\n%s", sha256.Sum256([]byte(bare)), bare); got != want {
				r.Errorf("%s: the stack saw\n%s\nand by hand\n%s", c.name, got, want)
			}
			if n := m.mirror.Downloads() - before; n != c.downloads {
				r.Errorf("%s: %d downloads, want %d", c.name, n, c.downloads)
			}
		}
	})
}

func TestTenJobsFillAnEmptyStoreWithOneDownload(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m := r.useMirror()
		m.lockHere()
		r.previewAtOnce(10)
		m.downloaded(1)
		// A deploy takes nothing from the previews.
		r.plan()
		stored := r.stored()
		r.lacks(r.deploy().Log(), "waiting")
		m.downloaded(2)
		if len(stored) != 2 || !slices.Equal(stored, r.stored()) {
			r.Errorf("stored %v, then %v", stored, r.stored())
		}
	})
}

func TestJobsWithoutALockFileEachDownloadAndShareTheStoreSafely(t *testing.T) {
	r := oneEngine(t)
	m := r.useMirror()
	r.previewAtOnce(4)
	m.downloaded(4)
	if stored := r.stored(); len(stored) != 1 {
		r.Errorf("stored %v", stored)
	}
}

func TestAZipServesOnlyALockFileThatNamesIt(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m := r.useMirror()
		m.lockElsewhere()
		r.previewAtOnce(3)
		m.downloaded(1)

		m.lock(m.pin("null", otherPlatform))
		refused := r.run(r.add(job.Preview), job.Failed)
		r.has(refused.Result().Error, refusal)

		// A provider that the lock file lacks needs the usual source, and that is no error.
		m.lockElsewhere()
		r.write("more.tf", "terraform {\n  required_providers {\n    archive = {}\n  }\n}\n")
		r.lacks(r.run(r.add(job.Preview), job.Succeeded).Log(), "Error", "thrown out")
	})
}

func TestADamagedStoreHealsItself(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m := r.useMirror()
		m.lockHere()
		r.plan()

		r.spoil("merged")
		planned := r.plan()
		r.has(planned.Log(), refusal, "thrown out", "planning again")
		// The zip was sound.
		m.downloaded(1)

		r.spoil("merged")
		r.has(r.run(r.addApply(planned), job.Succeeded).Log(), "thrown out")
		m.downloaded(2)

		r.spoil("merged")
		r.work.Hooks.Before = scripts(`.terraform/providers/*/*/null/*/*/terraform-provider-* 2>&1 | grep -q "is a plugin"`)
		r.work.Hooks.Before[0].Shell = "sh"
		r.lacks(r.plan().Log(), refusal)
		r.work.Hooks = flow.Hooks{}

		r.must(os.Chmod(r.inStore("merged", storedProgram), 0o400))
		r.lacks(r.plan().Log(), "thrown out")

		m.lockElsewhere()
		r.must(os.WriteFile(r.inStore("merged", storedZip), zipOf(r, altered), 0o600))
		log := r.plan().Log()
		r.has(log, "thrown out")
		r.lacks(log+r.plan().Log(), "Error")
		m.downloaded(3)
		r.ranNothingAltered()
	})
}

func TestAPreviewIsLinkedToACopy(t *testing.T) {
	r := oneEngine(t)
	m := r.useMirror()
	m.lockHere()
	r.plan()
	merged := r.stored()
	r.previewAtOnce(1)
	r.spoil("previews")
	r.lacks(r.deploy().Log(), "thrown out")
	r.has(r.run(r.add(job.Preview), job.Succeeded).Log(), "thrown out")
	r.has(fmt.Sprint(r.stored()), merged[0])
	m.downloaded(1)
	r.ranNothingAltered()
}

// swap replaces the installed provider with the altered one.
const swap = `for p in .terraform/providers/*/*/null/*/*/; do rm "${p%/}"; mkdir "$p"; cp "$SCRATCH/altered" "$p/terraform-provider-null"; done`

func (r *rig) offerAltered() {
	r.must(os.WriteFile(filepath.Join(r.scratch, "altered"), []byte(altered), 0o755))
}

func TestTheEngineRefusesAProviderThatAScriptChanged(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m := r.useMirror()
		m.lockHere()
		r.offerAltered()
		planned := r.plan()
		r.has(r.run(r.following(planned, job.Apply, flow.Hooks{Before: scripts(swap)}), job.Failed).Result().Error, " apply failed", refusal)

		r.work.Hooks = flow.Hooks{Before: scripts(swap)}
		r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, " plan failed", refusal)

		// An apply has its plan's lock file, so init cannot be led to another package.
		r.run(r.following(planned, job.Apply, flow.Hooks{BeforeInit: scripts("echo >.terraform.lock.hcl")}), job.Succeeded)
		m.downloaded(1)
		r.ranNothingAltered()
	})
}

// afterEachCommand has a script run in the stack's directory after each command of the engine, whose name is $1.
func (r *rig) afterEachCommand(after string) {
	bin := r.TempDir()
	// The finder asks a wrapper for its version, and has no $SCRATCH.
	script := text.ShellQuote(r.program) + " \"$@\"\nstatus=$?\n[ -z \"$SCRATCH\" ] || { " + after + "; }\nexit $status\n"
	// A child forked while the file is open for writing would keep it from running.
	syscall.ForkLock.RLock()
	err := os.WriteFile(filepath.Join(bin, filepath.Base(r.program)), []byte("#!/bin/sh\n"+script), 0o755)
	syscall.ForkLock.RUnlock()
	r.must(err)
	r.opts.Environ = append(r.opts.Environ, "PATH="+bin+":"+os.Getenv("PATH"))
}

func TestOnlyAPlansInitAndShowAreSparedTheCheck(t *testing.T) {
	r := oneEngine(t)
	r.useMirror().lockHere()
	r.plan()
	r.afterEachCommand(`[ $1 = version ] || echo $1 $(grep -o h1: .terraform.lock.hcl | wc -l) >>"$SCRATCH/calls"`)
	r.deploy()
	// The second hash is a stand-in's.
	if got, want := strings.Join(strings.Fields(r.read(r.scratch, "calls")), " "), "init 2 plan 1 show 0 init 1 apply 1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestShowChecksAProviderThatChangedDuringThePlan(t *testing.T) {
	r := oneEngine(t)
	r.useMirror()
	r.offerAltered()
	r.afterEachCommand(`[ $1 != plan ] || ` + swap)
	r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, " show failed")
	r.ranNothingAltered()
}

func TestAPlanThatWasSavedWithoutHashesStillApplies(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m, state := r.useMirror(), r.ownBackend()
		r.offerAltered()
		r.work.Hooks.Before = scripts(`printf %s "$STEPFORM_DIR" >"$SCRATCH/dir"`)
		work := r.work
		work.Engine = r.plan().Result().Engine

		// This is how an earlier release made a plan, and what it put in the bundle.
		stack, root := m.initByHand("-backend-config=path="+state), r.TempDir()
		lock, full := filepath.Join(stack, providercache.LockFile), r.read(stack, providercache.LockFile)
		r.must(os.WriteFile(lock, []byte(full[:strings.Index(full, "  hashes")]+"}\n"), 0o644))
		m.bare(stack, "plan", "-out="+filepath.Join(root, "saved.tfplan"))
		r.must(os.WriteFile(lock, []byte(full), 0o644))
		r.must(os.RemoveAll(filepath.Join(stack, ".terraform")))
		r.must(os.CopyFS(filepath.Join(root, "repo/envs/app"), os.DirFS(stack)))
		r.must(os.WriteFile(filepath.Join(root, "unhashed"), nil, 0o600))
		r.must(os.WriteFile(filepath.Join(root, "manifest.json"), fmt.Appendf(nil, `{"stack": "envs/app", "dir": %q, "engine": {"name": %q, "version": %q}}`,
			r.read(r.scratch, "dir"), work.Engine.Name, work.Engine.Version), 0o600))
		var bundle bytes.Buffer
		r.must(archive.Tree.Pack(&bundle, root, nil))
		work.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(bundle.Bytes()))
		objects := map[job.Object][]byte{job.ObjectBundle: bundle.Bytes(), job.ObjectPlan: testkit.Gzip([]byte(`{"format_version": "1.2"}`))}

		work.Hooks = flow.Hooks{Before: scripts(swap)}
		r.has(r.run(r.offer(job.Apply, work, objects), job.Failed).Result().Error, refusal)
		r.spoil("merged")
		work.Hooks = flow.Hooks{}
		r.has(r.run(r.offer(job.Apply, work, objects), job.Succeeded).Log(), "thrown out")
		r.has(r.read(state), "null_resource")
		r.ranNothingAltered()
	})
}
