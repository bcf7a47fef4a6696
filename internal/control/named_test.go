package control_test

import (
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestEveryStackOfALargeRunIsFoundByName(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	var specs []stack.Stack
	for i := range 60 {
		spec := pt.Stack(fmt.Sprint("s", i), "v1")
		spec.Held = "it needs no job"
		specs = append(specs, spec)
	}
	rig.Commit(specs...)
	id := rig.Submit(run.Request{})
	rig.Await(id, run.RunFailed)
	for _, spec := range specs {
		_, found, err := rig.Control.Open(t.Context(), access.Itself, id, []string{"./" + spec.Name + "/"})
		if err != nil || found[0].Name() != spec.Name {
			t.Fatalf("%s: got %v, %v", spec.Name, found, err)
		}
	}
	for _, name := range []string{"a", "s100", "z"} {
		if _, _, err := rig.Control.Open(t.Context(), access.Itself, id, []string{name}); err == nil {
			t.Errorf("%s was found", name)
		}
	}
}
