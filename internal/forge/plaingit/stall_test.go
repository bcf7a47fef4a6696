package plaingit

import (
	"errors"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit"
)

func TestASilentHostIsGivenUp(t *testing.T) {
	usual := askDeadlines
	defer func() { askDeadlines = usual }()
	askDeadlines.Stall = 50 * time.Millisecond
	remote := Remote{Repository: deployment.Repository{URL: "http://" + testkit.Silent(t)}}
	_, headErr := remote.Head(t.Context())
	_, tagsErr := Tags(t.Context(), remote)
	for _, err := range []error{headErr, tagsErr} {
		if _, overdue := errors.AsType[bounded.Overdue](err); !overdue {
			t.Errorf("got %v", err)
		}
	}
}
