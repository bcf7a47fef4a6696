package migrate

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"mvdan.cc/sh/v3/syntax"
)

// unknownWord stands in a word for what only a running shell could tell.
const unknownWord = "\x00"

// expandWord returns a word as the shell would, given the variables that are known.
func expandWord(parts []syntax.WordPart, known map[string]string, quoted bool) string {
	var text strings.Builder
	for _, part := range parts {
		value := unknownWord
		switch part := part.(type) {
		case *syntax.Lit:
			escape := `\\(.)`
			if quoted {
				escape = "\\\\([\\\\\"$`])"
			}
			value = regexp.MustCompile(escape).ReplaceAllString(part.Value, "$1")
		case *syntax.SglQuoted:
			value = part.Value
		case *syntax.DblQuoted:
			value = expandWord(part.Parts, known, true)
		case *syntax.ParamExp:
			// Only $NAME and ${NAME} are as short as this.
			if part.Param != nil && (part.Short || int(part.End().Offset()-part.Pos().Offset()) == len(part.Param.Value)+3) {
				if given, ok := known[part.Param.Value]; ok {
					value = given
				}
			}
		}
		text.WriteString(value)
	}
	return text.String()
}

func expandAll(words []*syntax.Word, known map[string]string) []string {
	return lo.Compact(lo.Map(words, func(word *syntax.Word, _ int) string { return expandWord(word.Parts, known, false) }))
}

// extraArgs returns the arguments that extra_args stand for. Atlantis long put
// them through a shell, and many files count on that to split and unquote them.
func extraArgs(items []string, known map[string]string) (args []string) {
	forShell := regexp.MustCompile(`^(-[\w-]+(\s|=["'])|["'])`)
	for _, item := range items {
		if file, err := parseShell("x " + item); err == nil && forShell.MatchString(item) && len(file.Stmts) == 1 {
			if call, ok := file.Stmts[0].Cmd.(*syntax.CallExpr); ok {
				args = append(args, expandAll(call.Args[1:], known)...)
				continue
			}
		}
		if word, err := syntax.NewParser().Document(strings.NewReader(item)); err != nil {
			args = append(args, item+unknownWord)
		} else if word != nil {
			args = append(args, expandWord(word.Parts, known, true))
		}
	}
	return slices.DeleteFunc(args, func(arg string) bool { return arg == "" })
}

func parseShell(script string) (*syntax.File, error) {
	return syntax.NewParser().Parse(strings.NewReader(script), "")
}

// piece is a command of the engine's, or else the text of other commands.
type piece struct {
	verb string
	args []string
	// piped is true when the engine's output went to a file or another program.
	piped bool
	text  string
}

// engineCall recognises the commands that Stepform must run itself.
func engineCall(call *syntax.CallExpr, known map[string]string) (piece, bool) {
	args := expandAll(call.Args, known)
	if slices.Equal(args, []string{"rm", "-rf", ".terraform"}) || slices.Equal(args, []string{"rm", "-rf", ".terraform/"}) {
		return piece{verb: "clean"}, true
	}
	if len(args) < 2 || !regexp.MustCompile(`^(terraform|tofu)[\d.\x00]*$`).MatchString(path.Base(args[0])) {
		return piece{}, false
	}
	verbs := []string{"init", "plan", "apply", "workspace"}
	return piece{verb: args[1], args: args[2:]}, slices.Contains(verbs, args[1]) && (args[1] != "workspace" || slices.Contains(args, "select") || slices.Contains(args, "new"))
}

// splitScript takes a run step apart at the engine's own commands. It reports false
// when it has one that cannot be lifted out without changing what it does.
func splitScript(script string, known map[string]string) ([]piece, bool) {
	file, err := parseShell(script)
	if err != nil {
		return []piece{{text: script}}, !regexp.MustCompile(`\b(terraform|tofu|terragrunt)\b`).MatchString(script)
	}
	if !drivesEngine(file, known) {
		return []piece{{text: script}}, true
	}
	var pieces []piece
	var take func(*syntax.Stmt) bool
	take = func(s *syntax.Stmt) bool {
		if !drivesEngine(s, known) {
			pieces = append(pieces, piece{text: strings.TrimSuffix(script[s.Pos().Offset():s.End().Offset()], ";")})
			return !changesShell(s)
		}
		switch cmd := s.Cmd.(type) {
		case *syntax.CallExpr:
			p, ok := engineCall(cmd, known)
			p.piped = len(s.Redirs) > 0
			pieces = append(pieces, p)
			return ok && !s.Negated && !s.Background && len(cmd.Assigns) == 0
		case *syntax.BinaryCmd:
			switch {
			case cmd.Op == syntax.AndStmt:
				return take(cmd.X) && take(cmd.Y)
			case cmd.Op == syntax.OrStmt:
				// The usual "select || new", which Stepform does by itself.
				return take(cmd.X) && pieces[len(pieces)-1].verb == "workspace" && take(cmd.Y)
			case !drivesEngine(cmd.Y, known) && take(cmd.X):
				pieces[len(pieces)-1].piped = true
				return true
			}
		}
		return false
	}
	ok := !slices.ContainsFunc(file.Stmts, func(s *syntax.Stmt) bool { return !take(s) })
	return pieces, ok
}

// drivesEngine reports whether anything below a node plans, changes or chooses a state.
func drivesEngine(node syntax.Node, known map[string]string) (found bool) {
	changing := regexp.MustCompile(`^\S*(terragrunt|(terraform|tofu)[\d.\x00]* (-chdir\S* )?(init|plan|apply|destroy|import|taint|state (rm|mv|push)))( |$)`)
	syntax.Walk(node, func(n syntax.Node) bool {
		if call, ok := n.(*syntax.CallExpr); ok {
			args := expandAll(call.Args, known)
			if _, ok := engineCall(call, known); ok {
				found = true
			}
			// A wrapper, such as tfcmt or aws-vault, has the command among its arguments.
			for i := range args {
				found = found || args[0] != "echo" && args[0] != "printf" && !strings.Contains(args[i], " ") && changing.MatchString(strings.Join(args[i:min(i+4, len(args))], " "))
			}
		}
		return !found
	})
	return found
}

// changesShell reports whether later commands of the same script may depend on a statement.
func changesShell(s *syntax.Stmt) (found bool) {
	syntax.Walk(s, func(n syntax.Node) bool {
		switch n := n.(type) {
		case *syntax.DeclClause, *syntax.FuncDecl:
			found = true
		case *syntax.Redirect:
			found = found || n.Hdoc != nil
		case *syntax.CallExpr:
			found = found || len(n.Args) == 0 || slices.Contains([]string{"cd", "pushd", "source", ".", "eval", "unset", "exit"}, n.Args[0].Lit())
		}
		return !found
	})
	return found
}

// shellOf turns "bash" with "-e -c" into the program and options that take a script's file.
func shellOf(s step) string {
	all := []string{cmp.Or(s.Shell, "sh")}
	for _, arg := range strings.Fields(strings.Join(s.ShellArgs, " ")) {
		if strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--") {
			arg = strings.ReplaceAll(arg, "c", "")
		}
		if arg != "-" {
			all = append(all, arg)
		}
	}
	return strings.Join(all, " ")
}
