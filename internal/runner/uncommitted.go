package runner

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/stepform/stepform/internal/runner/providercache"
)

// checkUncommittedLock refuses to plan with other providers than the working copy's
// lock file pins. That file blocks no stack by itself, since every init by hand leaves one.
func (p *planJob) checkUncommittedLock() error {
	name := p.inStack(providercache.LockFile)
	if p.Work.WorkingCopy == "" || p.clone.checkedOut.Has(name) {
		return nil
	}
	// Either may have none.
	theirs, _ := os.ReadFile(filepath.Join(p.Work.WorkingCopy, name))
	ours, _ := p.tree.ReadFile(name)
	pinned, chosen := providercache.Versions(theirs), providercache.Versions(ours)
	for _, address := range slices.Sorted(maps.Keys(chosen)) {
		if version, ok := pinned[address]; ok && version != chosen[address] {
			return fmt.Errorf("%s, which Git ignores or has not committed, pins %s at %s, and without it the plan would use %s: commit it (git add -f), or move it away",
				name, address, version, chosen[address])
		}
	}
	return nil
}
