package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// didYouMean ends a sentence about a word that is not known.
func didYouMean(word string, known []string) string {
	if near := text.Suggest(word, known); near != "" {
		return ": did you mean " + near + "?"
	}
	return ""
}

func flagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return usageError{err}
	}
	if words := cmd.Flags().Args(); cmd.HasSubCommands() && len(words) > 0 {
		return unknownCommand(cmd, words[0])
	}
	if name := unknown.GetSpecifiedName(); name == "auto-approve" && cmd.Flag("yes") != nil {
		return usagef("%w: did you mean --yes?", err)
	}
	var known []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { known = append(known, "--"+f.Name) })
	return usagef("%w%s", err, didYouMean("--"+unknown.GetSpecifiedName(), known))
}

// parent makes a command refuse a word that is none of its subcommands.
func parent(cmd *cobra.Command, alone func(*cobra.Command) error) {
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return alone(cmd)
		}
		return unknownCommand(cmd, args[0])
	}
}

func unknownCommand(cmd *cobra.Command, word string) error {
	var known []string
	for _, sub := range cmd.Commands() {
		if slices.Contains(sub.SuggestFor, word) {
			return usagef("unknown command %q: did you mean %s?", word, sub.Name())
		}
		known = append(known, sub.Name())
	}
	return usagef("unknown command %q%s", word, didYouMean(word, known))
}

// helpCommand fails on an unknown topic, which cobra's own does not.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use: "help [COMMAND]", Short: "Describe a command",
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return usageError{err}
			} else if len(rest) > 0 {
				return unknownCommand(topic, rest[0])
			}
			return topic.Help()
		},
	}
}

// anyNumber lets a command take any number of further arguments.
const anyNumber = -1

// takes checks for the required arguments and at most that many further ones.
func takes(further int, required ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(required) {
			return usagef("%s is missing: the usage is %s", required[len(args)], cmd.UseLine())
		}
		if most := len(required) + further; further != anyNumber && len(args) > most {
			return usagef("unexpected argument %q: the usage is %s", args[most], cmd.UseLine())
		}
		if slices.ContainsFunc(args, blank) {
			return usagef("an argument is empty: the usage is %s", cmd.UseLine())
		}
		return nil
	}
}

func blank(value string) bool { return strings.TrimSpace(value) == "" }

// exclusive refuses two of the named flags together.
func exclusive(cmd *cobra.Command, names ...string) error {
	var given []string
	for _, name := range names {
		if f := cmd.Flag(name); f != nil && f.Changed && (f.Value.Type() != "bool" || f.Value.String() == "true") {
			given = append(given, "--"+name)
		}
	}
	if len(given) > 1 {
		return usagef("%s cannot be used together", strings.Join(given, " and "))
	}
	return nil
}

type unknownStack struct {
	// name is the likeliest reading of what was typed.
	name, message string
}

func (e unknownStack) Error() string { return e.message }

// resolveEach turns names as typed into the known ones, without repeats.
func resolveEach(typed []string, resolve func(string) (string, error)) ([]string, error) {
	names, err := lo.MapErr(typed, func(word string, _ int) (string, error) { return resolve(word) })
	return lo.Uniq(names), err
}

// resolveStack reads a name from the repository's root and from the current
// directory, and refuses to choose when both readings are stacks.
func (s *session) resolveStack(word string, known []string, where string) (string, error) {
	fromRoot, fromHere := stack.CleanName(word), s.fromHere(word)
	if filepath.IsAbs(word) && fromHere != "" {
		fromRoot = fromHere
	}
	atRoot, atHere := slices.Contains(known, fromRoot), slices.Contains(known, fromHere)
	switch {
	case atRoot && atHere && fromRoot != fromHere:
		return "", fmt.Errorf("%q could be the stack %s or the stack %s: give an absolute path, or run this from the repository's root", word, fromRoot, fromHere)
	case atRoot:
		return fromRoot, nil
	case atHere:
		return fromHere, nil
	}
	within := slices.DeleteFunc(slices.Clone(known), func(name string) bool {
		return !slices.ContainsFunc([]string{fromRoot + "@", fromRoot + "/", fromHere + "@", fromHere + "/"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	hint := cmp.Or(didYouMean(fromRoot, known), didYouMean(fromHere, known))
	if len(within) > 0 {
		hint = ": did you mean " + text.List(within, 5) + "?"
	} else if hint == "" && len(known) > 0 {
		hint = ": it has " + text.List(known, 5)
	}
	return "", unknownStack{name: fromRoot, message: fmt.Sprintf("%s has no stack %q%s", where, word, hint)}
}

// resolveInRepository knows a commit's stacks and the store's, and why a directory is not a stack.
func (s *session) resolveInRepository(word string, catalog stack.Catalog, stored []api.KnownStack, where string) (string, error) {
	known := stackNames(catalog.Stacks)
	for _, k := range stored {
		known = append(known, k.Path)
	}
	slices.Sort(known)
	name, err := s.resolveStack(word, slices.Compact(known), where)
	unknown, ok := errors.AsType[unknownStack](err)
	if !ok {
		return name, err
	}
	for _, reading := range []string{unknown.name, cmp.Or(s.fromHere(word), unknown.name)} {
		found, err := catalog.Find(reading)
		if err == nil {
			return found.Name, nil
		}
		if slices.ContainsFunc(catalog.LeftOut, func(l stack.LeftOut) bool { return l.Dir == reading }) {
			unknown.message = err.Error()
		}
	}
	return "", unknown
}

// fromHere reads a name as a path on disk. It is empty for one outside the working copy.
func (s *session) fromHere(word string) string {
	if s.copy == nil {
		return ""
	}
	path := strings.TrimSpace(word)
	if !filepath.IsAbs(path) {
		here, err := filepath.Abs(cmp.Or(s.repo, "."))
		if err != nil {
			return ""
		}
		path = filepath.Join(physical(here), path)
	}
	name, err := filepath.Rel(physical(s.copy.Root()), physical(path))
	if err != nil || !filepath.IsLocal(name) {
		return ""
	}
	return stack.CleanName(filepath.ToSlash(name))
}

// physical follows the symlinks in as much of path as exists.
func physical(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(physical(dir), filepath.Base(path))
	}
	return path
}
