package release

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

var newFixture = flag.String("fixture", "", "write a data directory of this release to testdata/NAME")

const (
	network = "resource \"terraform_data\" \"subnet\" { count = %d }\noutput \"subnets\" { value = length(terraform_data.subnet) }\n"
	app     = "variable \"subnets\" {}\nresource \"terraform_data\" \"app\" { input = \"on ${var.subnets} subnets\" }\n"
	staging = `version: 1
stacks:
  - {path: app, inputs: {subnets: {stack: network}}, wait_for: [{signal: built}]}
  - {path: web, wait_for: [{signal: launched}]}
`
)

func TestMakeAFixture(t *testing.T) {
	if *newFixture == "" {
		t.Skip("this is a generator: give -fixture NAME")
	}
	s := h.New(t, h.OpenTofu)
	known := useADeployment(t, s)

	// Caches, locks and work directories are left out.
	entries, err := os.ReadDir(s.Data)
	check(t, err)
	data := filepath.Join(t.TempDir(), "data")
	check(t, os.Mkdir(data, 0o700))
	for _, entry := range entries {
		if name := entry.Name(); name == "objects" || name == "deployment.json" || strings.Contains(name, ".db") {
			check(t, os.Rename(filepath.Join(s.Data, name), filepath.Join(data, name)))
		}
	}
	swaps := []string{truePath(t, s.Data), storedData, s.Dir, storedRepository}
	// A source names its origin, and a bundle has its source's digest.
	eachFile(t, filepath.Join(data, "objects"), func(path string) {
		if filepath.Base(path) == string(job.ObjectSource) {
			swaps = append(swaps, editArchive(t, path, ".git/config", strings.NewReplacer(s.Dir, storedRepository))...)
		}
	})
	scrub := replace(t, data, swaps...)
	editFile(t, filepath.Join(data, "deployment.json"), scrub)
	eachFile(t, filepath.Join(data, "objects"), func(path string) {
		if !compressed(read(t, path)) {
			editFile(t, path, scrub)
		}
	})
	postpone(t, data)
	s.Git("bundle", "create", filepath.Join(filepath.Dir(data), "infra.bundle"), "main")
	wantNoPaths(t, filepath.Dir(data), t.Name(), testkit.Root())

	var packed bytes.Buffer
	check(t, archive.Tree.Pack(&packed, filepath.Dir(data), nil))
	text, err := json.MarshalIndent(known, "", "  ")
	check(t, err)
	dir := filepath.Join("testdata", *newFixture)
	check(t, os.MkdirAll(dir, 0o755))
	check(t, os.WriteFile(filepath.Join(dir, "site.tar.gz"), packed.Bytes(), 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "facts.json"), append(text, '\n'), 0o644))
}

// useADeployment leaves two finished runs, one that waits, and one that has not begun.
func useADeployment(t *testing.T, s *h.Site) facts {
	s.Commit(h.Files{"network/main.tf": fmt.Sprintf(network, 1)})
	server := s.Serve(t, deployment)
	asAna, asBo := server.As(t, ana), server.As(t, bo)
	known := facts{Engine: engineVersion(t), Token: server.Token(t, bo)}
	for subnets := 2; subnets <= 3; subnets++ {
		known.Finished = asAna.Run(t, h.Waiting, "run").ID
		asAna.Run(t, h.Waiting, "approve", known.Finished)
		asBo.Run(t, h.Done, "approve", known.Finished)
		s.Commit(h.Files{"network/main.tf": fmt.Sprintf(network, subnets)})
	}
	asAna.Text(t, h.Done, "signal", "built")
	s.Commit(h.Files{"app/main.tf": app, "web/main.tf": `resource "terraform_data" "web" {}`, "stepform.yaml": staging})
	client := server.Client(t, ana)
	waiting, err := client.Start(t.Context(), api.RunRequest{})
	check(t, err)
	known.Waiting = waiting.ID
	h.Eventually(t, "a plan and a wait", func() bool {
		r := asAna.Show(t, known.Waiting)
		return len(r.Stacks) == 3 && r.Stack(t, "network").Status == run.AwaitingApproval && r.Stack(t, "web").Wait != nil
	})
	_, err = client.Approve(t.Context(), known.Waiting, api.Decide{})
	check(t, err)
	known.States = states(t, asAna)
	for _, event := range asAna.Audit(t) {
		known.Audit = append(known.Audit, event.ID)
	}
	server.Stop(t)

	// A host that attends no run stores an execution, and does not start it.
	host, err := embedded.Open(embedded.Options{Dir: s.Data})
	check(t, err)
	unstarted, err := host.Client(ana).Start(t.Context(), api.RunRequest{Kind: run.Preview, Stacks: []string{"network"}})
	check(t, err)
	check(t, host.Close())
	known.Unstarted = unstarted.ID
	return known
}

// A wait's timeout counts from "since".
var deadline = regexp.MustCompile(`("(?:expires|until|since)":")(\d{4})-\d\d-\d\d`)

// postpone puts off every deadline by a century, so that the fixture waits for its test.
func postpone(t *testing.T, data string) {
	year := strconv.Itoa(time.Now().Year() + 100)
	editRecords(t, data, func(value string) string {
		return deadline.ReplaceAllStringFunc(value, func(field string) string {
			if parts := deadline.FindStringSubmatch(field); parts[2] != "0001" {
				return parts[1] + year + "-01-01"
			}
			return field
		})
	})
	execute(t, filepath.Join(data, "engine.db"), `UPDATE threads SET due = ?1,
		progress = CAST(json_replace(CAST(progress AS TEXT), '$.deadline', ?1) AS BLOB) WHERE due > 0`, time.Now().AddDate(100, 0, 0).UnixMilli())
	for _, name := range []string{"records.db", "engine.db"} {
		execute(t, filepath.Join(data, name), "VACUUM")
	}
}

func compressed(content []byte) bool { return bytes.HasPrefix(content, []byte{0x1f, 0x8b}) }

func wantNoPaths(t *testing.T, dir string, parts ...string) {
	eachFile(t, dir, func(path string) {
		content := read(t, path)
		if compressed(content) {
			unzipped, err := gzip.NewReader(bytes.NewReader(content))
			check(t, err)
			content, err = io.ReadAll(unzipped)
			check(t, err)
		}
		if slices.ContainsFunc(parts, func(part string) bool { return bytes.Contains(content, []byte(part)) }) {
			t.Fatalf("%s holds a path of this machine", path)
		}
	})
}
