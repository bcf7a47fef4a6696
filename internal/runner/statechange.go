package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty/gocty"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// addStateChanges adds to a summary what an apply would write to the state and
// the engine does not list, and returns the plan's Bindings. None of that is drift.
func (p *planJob) addStateChanges(ctx context.Context, document []byte, summary *plan.Summary) (bindings string, err error) {
	if p.Kind == job.Drift || p.Work.Destroy {
		return "", nil
	}
	if p.kept == nil {
		if bindings, err = plan.Bindings(document); err != nil {
			return "", err
		}
	}
	// Any apply writes these, so they matter only where there would be none.
	if !summary.Changes {
		before, after, err := p.states(ctx, document, bindings != "" && bindings == p.Work.Bindings)
		if err != nil {
			return "", err
		}
		summary.RecordState(before, after)
	}
	return bindings, p.addEncryptionChange(ctx, summary)
}

// states returns the state as it is stored, and as an apply of no changes would
// leave it. With bound set, the saved plan tells enough of the first.
func (p *planJob) states(ctx context.Context, document []byte, bound bool) (before, after plan.State, err error) {
	saved, err := os.ReadFile(p.inBundle(planFile))
	if err != nil {
		return before, after, err
	}
	before, after, err = plan.SavedStates(saved)
	enough := before.Empty() || bound && !after.HasProviderKeys()
	if errors.Is(err, plan.ErrEncrypted) {
		enough = false
		after, err = plan.PlannedState(document)
	}
	if err != nil {
		return before, after, err
	}
	if p.kept != nil {
		if stored, err := plan.ReadState(p.kept.stored); !errors.Is(err, plan.ErrEncrypted) {
			return stored, after, err
		}
	}
	if enough {
		return before, after, nil
	}
	stored, err := p.pullOnce(ctx)
	if err == nil {
		before, err = plan.ReadState(stored)
	}
	return before, after, err
}

// addEncryptionChange asks OpenTofu whether it needs a fallback to read the
// state. Exactly then does an apply write the state anew.
func (p *planJob) addEncryptionChange(ctx context.Context, summary *plan.Summary) error {
	if p.cli.Name != engine.OpenTofu {
		return nil
	}
	e := readEncryption(p.stackDir, p.env[job.Encryption])
	if !e.fallback {
		return nil
	} else if e.method == "" {
		return errors.New("the state's encryption has a fallback, and its method is computed: name one, as in method = method.aes_gcm.new")
	}
	settings, err := e.withoutFallback(p.env[job.Encryption])
	if err != nil {
		return err
	}
	if _, err := p.cli.PullStateWith(ctx, map[string]string{job.Encryption: settings}); engine.Diagnostics(err) == "" {
		return err
	}
	// The fallback is the cause only if the state can be read with it.
	if _, err := p.pullOnce(ctx); err != nil {
		return fmt.Errorf("checking the state's encryption: %w", err)
	}
	kept := ""
	if p.kept != nil {
		kept = p.Work.Stack.Name
	}
	summary.RecordEncryption(e.method, kept)
	return nil
}

// encryption is how OpenTofu is told to encrypt the state.
type encryption struct {
	// method is the one that it writes with, as in method.aes_gcm.new.
	method string
	// fallback is true when it has another to read with.
	fallback bool
}

func readEncryption(dir, env string) (e encryption) {
	for _, settings := range encryptionSettings(dir, env) {
		e.merge(settings)
	}
	return e
}

// encryptionSettings are in the order in which OpenTofu merges them: override files win over others, and env over both.
func encryptionSettings(dir, env string) (all []hcl.Body) {
	entries, _ := os.ReadDir(dir)
	var plain, overrides []string
	for _, entry := range entries {
		name := entry.Name()
		stem, tofu := tfconfig.Stem(name)
		// A .tofu file hides the .tf file of its name.
		twin := stem + strings.Replace(name[len(stem):], ".tf", ".tofu", 1)
		switch {
		case stem == "":
		case !tofu && slices.ContainsFunc(entries, func(other os.DirEntry) bool { return other.Name() == twin }):
		case stem == "override" || strings.HasSuffix(stem, "_override"):
			overrides = append(overrides, name)
		default:
			plain = append(plain, name)
		}
	}
	for _, name := range slices.Concat(plain, overrides) {
		for _, terraform := range readBlocks(filepath.Join(dir, name), hcl.BlockHeaderSchema{Type: "terraform"}) {
			for _, block := range innerBlocks(terraform.Body, "encryption") {
				all = append(all, block.Body)
			}
		}
	}
	if body := parseEncryption(env); body != nil {
		all = append(all, body)
	}
	return all
}

func (e *encryption) merge(settings hcl.Body) {
	for _, state := range innerBlocks(settings, "state") {
		e.fallback = e.fallback || len(innerBlocks(state.Body, "fallback")) > 0
		content, _, _ := state.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "method"}}})
		if method := content.Attributes["method"]; method != nil {
			e.method = reference(method.Expr)
		}
	}
}

// reference returns the dotted name that an expression consists of, or nothing.
func reference(expr hcl.Expression) string {
	steps, _ := hcl.AbsTraversalForExpr(expr)
	if all := expr.Variables(); steps == nil && len(all) == 1 {
		steps = all[0]
	}
	var names []string
	for _, step := range steps {
		switch step := step.(type) {
		case hcl.TraverseRoot:
			names = append(names, step.Name)
		case hcl.TraverseAttr:
			names = append(names, step.Name)
		case hcl.TraverseIndex:
			var name string
			if gocty.FromCtyValue(step.Key, &name) != nil {
				return ""
			}
			names = append(names, name)
		}
	}
	return strings.Join(names, ".")
}

func innerBlocks(body hcl.Body, kind string) hcl.Blocks {
	content, _, _ := body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: kind}}})
	return content.Blocks
}

func isJSONObject(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "{") }

func parseEncryption(env string) hcl.Body {
	parse := hclparse.NewParser().ParseHCL
	if isJSONObject(env) {
		parse = hclparse.NewParser().ParseJSON
	}
	if file, _ := parse([]byte(env), job.Encryption); file != nil {
		return file.Body
	}
	return nil
}

// withoutFallback returns a value for job.Encryption under which the state is
// read with its first method alone. A fallback cannot be taken away from
// there, so that method takes its place.
func (e encryption) withoutFallback(env string) (string, error) {
	if isJSONObject(env) {
		var settings map[string]json.RawMessage
		if json.Unmarshal([]byte(env), &settings) != nil {
			return "", fmt.Errorf("%s is not valid JSON", job.Encryption)
		}
		settings["state"] = fmt.Appendf(nil, `{"method": %q, "fallback": {"method": %[1]q}}`, e.method)
		text, err := json.Marshal(settings)
		return string(text), err
	}
	if body, ok := parseEncryption(env).(*hclsyntax.Body); ok {
		for _, block := range slices.Backward(body.Blocks) {
			if at := block.Range(); block.Type == "state" {
				env = env[:at.Start.Byte] + env[at.End.Byte:]
			}
		}
	}
	return fmt.Sprintf("%s\nstate {\n  method = %s\n  fallback {\n    method = %[2]s\n  }\n}\n", env, e.method), nil
}
