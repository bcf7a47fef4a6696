package followtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
)

// Forge is a forge in memory, for the made-up commits of a scripted repository.
// A test may use its fields whenever no task or deploy is running.
type Forge struct {
	mu sync.Mutex

	Tip      string
	Pulls    map[string]*forge.Pull
	Queue    []forge.Group
	Threads  map[string][]forge.Comment
	Labels   map[string][]string
	Checks   map[string]forge.Check
	Landings map[string]forge.Landing
	History  []string
	// Writes has the name of each write.
	Writes []string
	// Before can fail a call, by its method's name. After can fail one that has taken effect.
	Before, After func(method string) error

	comments int
}

func (f *Forge) do(method string, do func() error) error {
	if f.Before != nil {
		if err := f.Before(method); err != nil {
			return err
		}
	}
	f.mu.Lock()
	if method == "Post" || method == "Label" || method == "Check" {
		f.Writes = append(f.Writes, method)
	}
	err := do()
	f.mu.Unlock()
	if err == nil && f.After != nil {
		return f.After(method)
	}
	return err
}

func read[T any](f *Forge, method string, get func() T) (value T, err error) {
	err = f.do(method, func() error { value = get(); return nil })
	return value, err
}

// Head implements forge.Remote.
func (f *Forge) Head(context.Context) (forge.Branch, error) {
	return read(f, "Head", func() forge.Branch { return forge.Branch{Name: "main", Commit: f.Tip} })
}

// Login implements forge.Remote.
func (*Forge) Login(context.Context) (job.GitLogin, error) { return job.GitLogin{}, nil }

// ModuleLogins implements forge.Remote.
func (*Forge) ModuleLogins(context.Context) ([]job.GitLogin, error) { return nil, nil }

// Pull implements forge.Forge.
func (f *Forge) Pull(_ context.Context, number string) (pull forge.Pull, err error) {
	err = f.do("Pull", func() error {
		if f.Pulls[number] == nil {
			return forge.ErrNotFound
		}
		pull = *f.Pulls[number]
		return nil
	})
	return pull, err
}

// OpenPulls implements forge.Forge.
func (f *Forge) OpenPulls(_ context.Context, branch string) ([]forge.Pull, error) {
	return read(f, "OpenPulls", func() (pulls []forge.Pull) {
		for _, number := range slices.Sorted(maps.Keys(f.Pulls)) {
			if pull := f.Pulls[number]; pull.State == forge.Open && pull.Branch == branch {
				pulls = append(pulls, *pull)
			}
		}
		return pulls
	})
}

// Groups implements forge.Forge.
func (f *Forge) Groups(context.Context, string) ([]forge.Group, error) {
	return read(f, "Groups", func() []forge.Group { return f.Queue })
}

// Comments implements forge.Forge.
func (f *Forge) Comments(_ context.Context, number string) ([]forge.Comment, error) {
	return read(f, "Comments", func() []forge.Comment { return slices.Clone(f.Threads[number]) })
}

// CanWrite is true of everyone but Stranger.
func (f *Forge) CanWrite(_ context.Context, account string) (bool, error) {
	return read(f, "CanWrite", func() bool { return account != Stranger })
}

// Landed implements forge.Forge.
func (f *Forge) Landed(_ context.Context, _, from, to string) ([]forge.Landing, error) {
	return read(f, "Landed", func() (landings []forge.Landing) {
		for i := slices.Index(f.History, from) + 1; i <= slices.Index(f.History, to); i++ {
			landings = append(landings, f.Landings[f.History[i]])
		}
		if len(landings) == 0 && from != to {
			// After a rewind GitHub still tells of the tip, and of who pushed it.
			landings = append(landings, f.Landings[to])
		}
		return landings
	})
}

// Style is GitHub's.
func (*Forge) Style() forge.Style { return forge.Style{Limit: 65536, HTML: true} }

func (f *Forge) add(number string, comment forge.Comment) forge.Comment {
	f.comments++
	comment.ID = strconv.Itoa(f.comments)
	f.Threads[number] = append(f.Threads[number], comment)
	return comment
}

// Post implements forge.Forge.
func (f *Forge) Post(_ context.Context, pull forge.Pull, id, body string) (string, error) {
	err := f.do("Post", func() error {
		thread := f.Threads[pull.Number]
		if i := slices.IndexFunc(thread, func(c forge.Comment) bool { return c.ID == id }); i >= 0 {
			thread[i].Body = body
		} else if id != "" {
			return fmt.Errorf("comment %s: %w", id, forge.ErrNotFound)
		} else {
			id = f.add(pull.Number, forge.Comment{Author: "github:stepform", Body: body, Created: time.Now(), Mine: true}).ID
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return id, nil
}

// Label implements forge.Forge.
func (f *Forge) Label(_ context.Context, number string, add, remove []string) error {
	return f.do("Label", func() error {
		kept := slices.DeleteFunc(f.Labels[number], func(name string) bool { return slices.Contains(remove, name) || slices.Contains(add, name) })
		f.Labels[number] = append(kept, add...)
		return nil
	})
}

// Check implements forge.Forge.
func (f *Forge) Check(_ context.Context, check forge.Check) error {
	return f.do("Check", func() error { f.Checks[check.Commit] = check; return nil })
}
