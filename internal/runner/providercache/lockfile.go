package providercache

import (
	"os"
	"path"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// LockFile is the dependency lock file's name.
const LockFile = ".terraform.lock.hcl"

// pin is a provider's entry in a lock file.
type pin struct {
	Address string   `hcl:"address,label"`
	Version string   `hcl:"version"`
	Hashes  []string `hcl:"hashes,optional"`
	Rest    hcl.Body `hcl:",remain"`
}

// entry is the path of the pinned package within a plugin cache.
func (p pin) entry() string { return path.Join(p.Address, p.Version, platform) }

// key is equal for two pins that accept the same packages.
func (p pin) key() string {
	return hash(append([]string{p.entry()}, slices.Sorted(slices.Values(p.Hashes))...)...)
}

// readPins returns a lock file's entries. The engine reports a file that does not parse.
func readPins(file string) []pin {
	src, err := os.ReadFile(file)
	if err != nil {
		return nil
	}
	var lock struct {
		Pins []pin    `hcl:"provider,block"`
		Rest hcl.Body `hcl:",remain"`
	}
	parsed, diags := hclsyntax.ParseConfig(src, file, hcl.InitialPos)
	if diags.HasErrors() || gohcl.DecodeBody(parsed.Body, nil, &lock).HasErrors() {
		return nil
	}
	return lock.Pins
}

// addHash adds a package's hash to its pin, as the engine does after a download.
func addHash(file string, p pin, h1 string) error {
	src, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	parsed, diags := hclwrite.ParseConfig(src, file, hcl.InitialPos)
	if diags.HasErrors() {
		return diags
	}
	hashes := []cty.Value{cty.StringVal(h1)}
	for _, h := range p.Hashes {
		hashes = append(hashes, cty.StringVal(h))
	}
	if block := parsed.Body().FirstMatchingBlock("provider", []string{p.Address}); block != nil {
		block.Body().SetAttributeValue("hashes", cty.ListVal(hashes))
	}
	// The file may be a link, which must not be written through.
	if err := os.Remove(file); err != nil {
		return err
	}
	return os.WriteFile(file, parsed.Bytes(), 0o644)
}
