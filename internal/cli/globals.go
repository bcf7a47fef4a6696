package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/text"
)

// The environment variables that stand in for flags, and the others.
const (
	envData   = "STEPFORM_DATA"
	envServer = "STEPFORM_SERVER"
	envToken  = "STEPFORM_TOKEN"
	envDebug  = "STEPFORM_DEBUG"
)

// globals are the flags of every command, which choose a store and a repository.
type globals struct {
	data, server, repo, repository string
}

func (g *globals) bind(flags *pflag.FlagSet) {
	flags.StringVar(&g.repo, "repo", "", "use the Git repository that holds `DIR` (default: the current one)")
	flags.StringVar(&g.data, "data", "", "use the embedded store in `DIR` (or "+envData+")")
	flags.StringVar(&g.server, "server", "", "use the deployment at `URL` (or "+envServer+")")
	flags.StringVar(&g.repository, "repository", "", "use the repository that a deployment calls `NAME`")
}

// checkGlobals refuses an empty value, which is usually a shell variable that
// was not set: `--stack "$X"` must not widen to every stack.
func (g *globals) checkGlobals(cmd *cobra.Command, _ []string) error {
	var err error
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok && len(list.GetSlice()) > 0 {
			values = list.GetSlice()
		} else if ok {
			values = []string{""}
		}
		for _, value := range values {
			if strings.TrimSpace(value) == "" && f.Name != "comment" {
				err = usagef("--%s is empty", f.Name)
			}
		}
	})
	if err != nil {
		return err
	}
	return exclusive(cmd, "data", "server")
}

// embeddedOnly refuses --server for a command that works on the data directory itself.
func (g *globals) embeddedOnly(cmd *cobra.Command, _ []string) error {
	if g.server != "" {
		return usagef("%s works on a data directory, and does not take --server", cmd.Name())
	}
	return nil
}

// serverURL is empty for the embedded store. A flag overrides either variable.
func (g *globals) serverURL() string {
	if g.data != "" {
		return ""
	}
	return cmp.Or(g.server, os.Getenv(envServer))
}

func (g *globals) dataDir() (string, error) {
	if dir := cmp.Or(g.data, os.Getenv(envData)); dir != "" {
		return dir, nil
	}
	return embedded.DefaultDir()
}

func (g *globals) workingCopy(ctx context.Context) (*git.Repo, error) {
	return git.Open(ctx, cmp.Or(g.repo, "."))
}

// suggest spells out a command that can be pasted, and that reaches the same store.
func (g *globals) suggest(words ...string) string {
	if g.data != "" {
		words = append(words, "--data", g.data)
	}
	if g.server != "" {
		words = append(words, "--server", g.server)
	}
	line := "stepform"
	for _, word := range words {
		line += " " + text.ShellQuote(word)
	}
	return line
}
