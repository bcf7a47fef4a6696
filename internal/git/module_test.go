package git

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/testkit"
)

func TestACommitAndItsWorkingCopyGiveOneModule(t *testing.T) {
	r := testkit.NewRepo(t)
	r.Write(map[string]string{
		".gitignore": "*.tfvars\n", "vpc/secret.tfvars": "s", "vpc/main.tf": "m", "vpc-2/main.tf": "other", "vpc/terraform.tfstate.backup": "s",
		"vpc/.terraform/x": "s", "sibling/versions.tf": "v", "sibling/lib/a.tf": "a", "loop/main.tf": "", "out/main.tf": "", "dangling/main.tf": "",
	})
	for link, target := range map[string]string{
		"vpc/versions.tf": "../sibling/versions.tf", "vpc/lib": "../alias/lib", "alias": "sibling",
		"loop/self": ".", "out/x": "../../x", "dangling/x": "../vpc/secret.tfvars",
	} {
		must(t, os.Symlink(target, filepath.Join(r.Dir, link)))
	}
	commit := r.Commit(nil)
	repo, err := Open(t.Context(), r.Dir)
	must(t, err)
	tree, err := ModulesAt(t.Context(), repo, commit)
	must(t, err)
	want := archive.Module{"main.tf": {Content: []byte("m")}, "versions.tf": {Content: []byte("v")}, "lib/a.tf": {Content: []byte("a")}}
	for _, read := range []func(dir string) (archive.Module, error){
		func(dir string) (archive.Module, error) { return tree.Module(t.Context(), dir) },
		func(dir string) (archive.Module, error) { return ModuleOnDisk(t.Context(), filepath.Join(r.Dir, dir)) },
	} {
		files, err := read("vpc")
		if must(t, err); files.Digest() != want.Digest() {
			t.Errorf("the module has %v", files.Names())
		}
		for dir, why := range map[string]string{"loop": "circle", "out": "out of the repository", "dangling": "points to nothing", "vpc/main.tf": "not a directory", "none": "not a directory"} {
			_, err := read(dir)
			if _, ok := errors.AsType[archive.Invalid](err); !ok || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v, want an Invalid with %q", err, why)
			}
		}
	}
}
