package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepform/stepform/internal/text"
)

// usageError is a command line that makes no sense.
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
		for _, arg := range args {
			if strings.TrimSpace(arg) == "" {
				return usagef("an argument is empty: the usage is %s", cmd.UseLine())
			}
		}
		return nil
	}
}

// exclusive refuses two of the named flags together.
func exclusive(cmd *cobra.Command, names ...string) error {
	var given []string
	for _, name := range names {
		if f := cmd.Flag(name); f.Changed && (f.Value.Type() != "bool" || f.Value.String() == "true") {
			given = append(given, "--"+name)
		}
	}
	if len(given) > 1 {
		return usagef("%s cannot be used together", strings.Join(given, " and "))
	}
	return nil
}
