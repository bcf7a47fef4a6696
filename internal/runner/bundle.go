package runner

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// manifest is what an apply must know of how its plan was made. It is in the
// bundle, so the digest covers it.
type manifest struct {
	Stack  string     `json:"stack"`
	Dir    string     `json:"dir"`
	Engine job.Engine `json:"engine"`
	// Source is the clone in which the plan was made, and Removed what must go from it
	// before the bundle is unpacked there. A bundle of format 1 has every file instead.
	// Names are bytes, since one that is not UTF-8 would not survive as a string.
	Source  source   `json:"source,omitzero"`
	Removed [][]byte `json:"removed,omitempty"`
	// KeptState is the plan.StateVersion that the plan saw, unless the backend is the stack's own.
	KeptState string `json:"kept_state,omitempty"`
	// InFile is true if the engine had that as a file. In format 1 it had an http backend.
	InFile     bool `json:"in_file,omitempty"`
	EmptyState bool `json:"empty_state,omitempty"`
	// StandIn marks a plan for a workspace that does not exist. It cannot be applied.
	StandIn bool `json:"stand_in,omitempty"`
	// Variables has a variableMark for each TF_VAR_ that the plan was given.
	Variables map[string]string `json:"variables,omitempty"`
	// Salt keeps the digest, which people see, from confirming a guess at the plan's secrets.
	Salt string `json:"salt,omitempty"`
	// SecretVariables and RemoteSecrets are the plan's trace.Facts, which the apply could not find out again.
	SecretVariables []string            `json:"secret_variables,omitempty"`
	RemoteSecrets   map[string][]string `json:"remote_secrets"`
}

// own reports whether the plan is for a backend of the stack's own.
func (m manifest) own() bool { return m.KeptState == "" }

// variableMark is equal at plan and apply when the variable may be given again.
// An ephemeral one must be, and may differ. Any other is in the saved plan.
// The hash is keyed unless the manifest has no Salt, as the first bundles had none.
func (s *session) variableMark(name string) string {
	if s.cli.Ephemeral[strings.TrimPrefix(name, varPrefix)] {
		return "ephemeral"
	}
	hash := hmac.New(sha256.New, []byte(s.Work.MarkKey+s.manifest.Salt+name))
	if s.manifest.Salt == "" {
		hash = sha256.New()
	}
	hash.Write([]byte(s.Run + "\x00" + s.env[name]))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// staysBehind is true of the paths in the tree that no bundle carries. Providers travel by the
// lock file, an apply makes its own clone and override, and the backend's record can hold credentials.
func (p *planJob) staysBehind(name string) bool {
	if name == ".git" {
		return true
	}
	name, inStack := strings.CutPrefix(name, p.Work.Stack.Dir+"/")
	return (inStack || p.stackDir == p.tree.Name()) && (name == dataDir+"/providers" || name == backendRecord || name == p.override)
}

// uploadBundle uploads the saved plan with what planning changed in the tree, and returns the digest.
func (p *planJob) uploadBundle(ctx context.Context) (string, error) {
	planned, err := git.TakeSnapshot(p.tree.Name(), p.clone.checkedOut, p.staysBehind)
	if err != nil {
		return "", fmt.Errorf("looking for what planning changed: %w", err)
	}
	m, changes := &p.manifest, planned.Since(p.clone.checkedOut)
	m.Source = p.clone.source
	if p.kept != nil {
		m.KeptState, m.InFile = plan.StateVersion(p.kept.stored), true
	}
	for _, name := range changes.Removed {
		if !p.staysBehind(name) {
			m.Removed = append(m.Removed, []byte(name))
		}
	}
	m.Stack, m.Dir, m.Engine, m.Variables = p.Work.Stack.Name, p.stackDir, p.result.Engine, map[string]string{}
	m.Salt, m.SecretVariables, m.RemoteSecrets = rand.Text(), p.secrecy.facts.Variables, p.secrecy.facts.Remote
	for name := range p.env {
		if strings.HasPrefix(name, varPrefix) {
			m.Variables[name] = p.variableMark(name)
		}
	}
	content, err := json.Marshal(m)
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(p.inBundle(manifestFile), content, 0o600); err != nil {
		return "", err
	}
	skip := func(name string) bool {
		name, inTree := strings.CutPrefix(name, treeDir+"/")
		return inTree && !changes.Written[name]
	}
	return p.broker.UploadStream(ctx, p.dir, job.ObjectBundle, func(w io.Writer) error { return archive.Tree.Pack(w, p.inBundle("."), skip) })
}

// restoreBundle puts the tree back in dir as the approved plan left it.
func (r *runner) restoreBundle(ctx context.Context, dir string) (manifest, error) {
	bundle, got, err := r.broker.Open(ctx, job.ObjectBundle, "", dir)
	if err != nil {
		return manifest{}, err
	}
	defer bundle.Close()
	if got != r.Work.Digest {
		return manifest{}, fmt.Errorf("the stored plan is not the approved one, so nothing was applied: its digest is %s, and %q was approved", got, r.Work.Digest)
	}
	target := filepath.Join(dir, bundleDir)
	m, err := r.readManifest(whole(bundle), target)
	if err != nil {
		return m, err
	}
	if m.Source != (source{}) {
		if err := r.checkOut(ctx, dir, m.Source); err != nil {
			return m, err
		}
		tree, err := os.OpenRoot(filepath.Join(target, treeDir))
		if err != nil {
			return m, err
		}
		defer tree.Close()
		for _, name := range m.Removed {
			if err := tree.RemoveAll(string(name)); err != nil {
				return m, err
			}
		}
	}
	if err := archive.Tree.Unpack(whole(bundle), target); err != nil {
		return m, fmt.Errorf("unpacking %s: %w", job.ObjectBundle, err)
	}
	return m, nil
}

// readManifest refuses a bundle that is not for this job, or cannot be restored in target.
func (r *runner) readManifest(bundle io.Reader, target string) (m manifest, err error) {
	err = archive.Tree.Walk(bundle, func(entry archive.Entry) error {
		if entry.Name != manifestFile {
			return nil
		}
		return json.NewDecoder(entry.Content).Decode(&m)
	})
	switch here := filepath.Join(target, treeDir, r.Work.Stack.Dir); {
	case err != nil:
		return m, fmt.Errorf("reading the plan's manifest: %w", err)
	case m.Stack != r.Work.Stack.Name:
		return m, fmt.Errorf("the plan is for %s, not for %s", m.Stack, r.Work.Stack.Name)
	case m.Engine != r.Work.Engine:
		return m, fmt.Errorf("the plan was made with %s %s, not with %s %s", m.Engine.Name, m.Engine.Version, r.Work.Engine.Name, r.Work.Engine.Version)
	case m.Dir != here && r.Kind == job.Apply:
		return m, outdated("the job's directory moved")
	case m.Dir != here:
		return m, fmt.Errorf("the plan was made in %s and cannot be applied in %s: plan again with `stepform retry`", m.Dir, here)
	}
	return m, nil
}

func (s *session) inBundle(name string) string { return filepath.Join(s.dir, bundleDir, name) }
