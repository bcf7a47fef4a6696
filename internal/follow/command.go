package follow

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

const (
	maxCommand = 1000
	// maxCommands is how many of a pull request's latest commands are looked at.
	maxCommands = 100
)

// Refusal says why a command was turned down.
type Refusal string

// The refusals.
const (
	NotAllowed     Refusal = "not-allowed"
	NotUnderstood  Refusal = "not-understood"
	NoSuchStack    Refusal = "no-such-stack"
	HeadHasChanged Refusal = "head-has-changed"
)

// Reply answers a command that was turned down.
type Reply struct {
	Refusal Refusal `json:"refusal"`
	// To is the command's author, and Stack the name that was not found.
	To    string `json:"to"`
	Stack string `json:"stack,omitempty"`
}

// commandLine keeps the part of a comment that can be a command.
func commandLine(body string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text.Decode(body)), "\n")
	line = strings.TrimSpace(line)
	return text.Prefix(line, maxCommand)
}

// command is "/stepform plan [--commit ID] [STACK...]".
type command struct {
	commit string
	stacks []string
}

var (
	// A name with spaces is quoted, and one copied from a comment may be in backticks.
	word = regexp.MustCompile("\"([^\"]+)\"|'([^']+)'|`([^`]+)`|([^\\s\\pZ]+)")
	// Two commits can be made to share a short id.
	wholeCommit = regexp.MustCompile(`^[0-9a-f]{40,}$`)
)

func parseCommand(body string) (c command, ok bool) {
	var words []string
	for _, match := range word.FindAllStringSubmatch(commandLine(body), -1) {
		words = append(words, strings.Join(match[1:], ""))
	}
	if len(words) < 2 || !strings.EqualFold(words[1], "plan") {
		return c, false
	}
	for rest := words[2:]; len(rest) > 0; rest = rest[1:] {
		switch {
		case rest[0] == "--commit" && len(rest) > 1 && wholeCommit.MatchString(rest[1]):
			c.commit, rest = rest[1], rest[1:]
		case strings.HasPrefix(rest[0], "-"):
			return c, false
		default:
			c.stacks = append(c.stacks, stack.CleanName(rest[0]))
		}
	}
	return c, true
}

// unanswered lists the new commands, from the forge and from events, which can be ahead of it.
func (v *visit) unanswered(ctx context.Context) ([]forge.Comment, error) {
	all, err := v.host.Comments(ctx, v.subject.ID)
	if err != nil {
		return nil, err
	}
	for _, e := range v.events {
		if e.Comment != nil && !slices.ContainsFunc(all, func(c forge.Comment) bool { return c.ID == e.Comment.ID }) {
			all = append(all, *e.Comment)
		}
	}
	all = lastOf(slices.DeleteFunc(all, func(c forge.Comment) bool { return !forge.IsCommand(c.Body) }), maxCommands)
	return slices.DeleteFunc(all, func(c forge.Comment) bool { return slices.Contains(v.Answered, c.ID) }), nil
}

// obey notes what the commands ask for, or why they are turned down.
func (v *visit) obey(ctx context.Context, comments []forge.Comment) error {
	for _, comment := range comments {
		reply, err := v.judge(ctx, comment)
		if err != nil {
			return err
		}
		if reply.Refusal != "" {
			reply.To = comment.Author
			v.DB.Logger().Info("turning down a command", "pull", v.subject.String(), "author", comment.Author, "why", reply.Refusal)
		}
		v.Reply, v.Answered = reply, lastOf(append(v.Answered, comment.ID), 2*maxCommands)
	}
	return nil
}

func (v *visit) judge(ctx context.Context, comment forge.Comment) (Reply, error) {
	if allowed, err := v.canWrite(ctx, comment.Author); err != nil || !allowed {
		return Reply{Refusal: NotAllowed}, err
	}
	if out, err := suspended(ctx, v.Follower, comment.Author); err != nil || out {
		return Reply{Refusal: NotAllowed}, err
	}
	c, ok := parseCommand(comment.Body)
	if !ok {
		return Reply{Refusal: NotUnderstood}, nil
	}
	trusted, err := v.trusted(ctx)
	if err != nil || c.commit != "" && c.commit != v.Pull.Head || !trusted && !v.Asked && c.commit == "" && !v.cameAfterHead(comment) {
		return Reply{Refusal: HeadHasChanged}, err
	}
	if name, err := v.unknownStack(ctx, c.stacks); err != nil || name != "" {
		return Reply{Refusal: NoSuchStack, Stack: name}, err
	}
	v.Asked, v.askedBy = true, comment.Author
	v.replan, v.afresh = append(v.replan, c.stacks...), v.afresh || len(c.stacks) == 0
	return Reply{}, nil
}

// cameAfterHead reports whether the comment's author can have seen the head.
// A comment that was not there when the head was first read did come after it.
// For any other the forge's clock, which counts whole seconds, must prove it.
func (v *visit) cameAfterHead(comment forge.Comment) bool {
	if v.newHead {
		return !v.Since.IsZero() && comment.Created.After(v.Since)
	}
	return comment.Created.IsZero() || !comment.Created.Before(v.Since)
}

// unknownStack returns a name that the head's preview, if it has one, does not cover.
func (v *visit) unknownStack(ctx context.Context, names []string) (string, error) {
	r, err := v.DB.FindRun(ctx, v.Run)
	if err != nil || !r.Selected() || len(names) == 0 {
		return "", err
	}
	stacks, err := v.DB.Stacks(ctx, r)
	for _, name := range names {
		if !slices.ContainsFunc(stacks, func(s run.Stack) bool { return s.Name() == name }) {
			return name, err
		}
	}
	return "", err
}

func (v *visit) canWrite(ctx context.Context, account string) (allowed bool, err error) {
	allowed, known := v.writers[account]
	if !known && account != "" {
		allowed, err = v.host.CanWrite(ctx, account)
		v.writers[account] = allowed
	}
	return allowed, err
}

func (v *visit) trusted(ctx context.Context) (bool, error) {
	if v.Pull.Fork {
		return false, nil
	}
	return v.canWrite(ctx, v.Pull.Author)
}
