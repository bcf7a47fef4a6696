package providercache

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/job"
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

func (p pin) provider() job.Provider {
	return job.Provider{Address: p.Address, Version: p.Version, Platform: platform}
}

// packages lists the unpacked packages that the pin accepts. A hash does not say for which platform it is.
func (p pin) packages() (all []job.Package) {
	for _, h := range p.Hashes {
		if named := (job.Package{Provider: p.provider(), Hash: h}); h != "" && named.Key() != "" {
			all = append(all, named)
		}
	}
	return all
}

// key is equal for two pins that accept the same packages.
func (p pin) key() string {
	return hash(append([]string{p.Address, p.Version}, slices.Sorted(slices.Values(p.Hashes))...)...)
}

// checkable reports whether the engine would refuse a wrong package. It ignores hashes of other schemes.
func (p pin) checkable() bool {
	return p.provider().Path() != "" && slices.ContainsFunc(p.Hashes, func(h string) bool {
		return strings.HasPrefix(h, "h1:") || strings.HasPrefix(h, "zh:")
	})
}

func (c *Cache) lockFile() string { return filepath.Join(c.Module, LockFile) }

func (c *Cache) readPins() []pin {
	src, _ := os.ReadFile(c.lockFile())
	return parsePins(src)
}

// Versions returns the version of each provider in a lock file, by address.
func Versions(src []byte) map[string]string {
	return lo.SliceToMap(parseLock(src), func(p pin) (string, string) { return p.Address, p.Version })
}

// parseLock returns nothing for a file that does not parse, which the engine reports.
func parseLock(src []byte) []pin {
	var lock struct {
		Pins []pin    `hcl:"provider,block"`
		Rest hcl.Body `hcl:",remain"`
	}
	parsed, diags := hclsyntax.ParseConfig(src, LockFile, hcl.InitialPos)
	if diags.HasErrors() || gohcl.DecodeBody(parsed.Body, nil, &lock).HasErrors() {
		return nil
	}
	return lock.Pins
}

// parsePins returns the entries that the store may serve, by address.
func parsePins(src []byte) []pin {
	pins := slices.DeleteFunc(parseLock(src), func(p pin) bool { return !p.checkable() })
	slices.SortStableFunc(pins, func(a, b pin) int { return strings.Compare(a.Address, b.Address) })
	return slices.CompactFunc(pins, func(a, b pin) bool { return a.Address == b.Address })
}

// editLock returns the lock file with an edit to each of its pins.
func (c *Cache) editLock(edit func(pin, *hclwrite.Body)) ([]byte, error) {
	src, err := os.ReadFile(c.lockFile())
	if err != nil {
		return nil, err
	}
	parsed, diags := hclwrite.ParseConfig(src, LockFile, hcl.InitialPos)
	if diags.HasErrors() {
		return nil, diags
	}
	for _, p := range parsePins(src) {
		if block := parsed.Body().FirstMatchingBlock("provider", []string{p.Address}); block != nil {
			edit(p, block.Body())
		}
	}
	return parsed.Bytes(), nil
}

func removeHashes(_ pin, entry *hclwrite.Body) { entry.RemoveAttribute("hashes") }

// addHashes gives pins one more hash each, by address. The engine rewrites a
// file whose hashes are not in order, so they stay as orderly as they were.
func addHashes(hashes map[string]string) func(pin, *hclwrite.Body) {
	return func(p pin, entry *hclwrite.Body) {
		added, ok := hashes[p.Address]
		if !ok {
			return
		}
		at, _ := slices.BinarySearch(p.Hashes, added)
		values := lo.Map(slices.Insert(p.Hashes, at, added), func(h string, _ int) cty.Value { return cty.StringVal(h) })
		entry.SetAttributeValue("hashes", cty.TupleVal(values))
	}
}

// showLock runs a command beside another lock file. The real one is moved aside, and
// so comes back with its mode and its time, and as a link if it was one.
func (c *Cache) showLock(content []byte, command func()) error {
	aside := filepath.Join(c.JobDir, LockFile)
	err := os.Rename(c.lockFile(), aside)
	if err == nil {
		if err = replace(c.lockFile(), content); err == nil {
			command()
		}
		err = errors.Join(err, os.Rename(aside, c.lockFile()))
	}
	if err != nil {
		return fmt.Errorf("moving the lock file: %w", err)
	}
	return nil
}

// restorePlanned undoes what a script did to a saved plan's lock file, or init, which adds a registry's hashes.
func (c *Cache) restorePlanned() error {
	if now, _ := os.ReadFile(c.lockFile()); c.Planned == nil || bytes.Equal(now, c.Planned) {
		return nil
	}
	return replace(c.lockFile(), c.Planned)
}

// replace never writes through a link, and nor does the engine.
func replace(file string, content []byte) error {
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o644)
}
