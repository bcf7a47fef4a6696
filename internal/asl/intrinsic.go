package asl

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

type intrinsic struct {
	name      string
	arguments arrayTemplate
}

// quoted is a string literal. It remembers where its unescaped {} stand, for
// States.Format.
type quoted []string

func (q quoted) eval(environment) (value, error) { return strings.Join(q, "{}"), nil }

func (c intrinsic) eval(env environment) (value, error) {
	values, err := c.arguments.evalEach(env)
	if err != nil {
		return nil, err
	}
	args := &arguments{values: values, source: c.arguments}
	result := functions[c.name].apply(args)
	if args.err != nil {
		return nil, fmt.Errorf("%s: %w", c.name, args.err)
	}
	return result, nil
}

var (
	callStart     = regexp.MustCompile(`^(States\.\w+)\s*\(\s*`)
	quotedLiteral = regexp.MustCompile(`(?s)^'((?:[^'\\]|\\.)*)'`)
	bareArgument  = regexp.MustCompile(`^(?:\[(?:'(?:[^'\\]|\\.)*'|[^\]'])*\]|[^\[,()\s])+`)
)

func parseIntrinsic(text string) (expression, error) {
	call, rest, err := parseArgument(text)
	if err == nil && strings.TrimSpace(rest) != "" {
		err = fmt.Errorf("unexpected %q", rest)
	}
	if err != nil {
		return nil, fmt.Errorf("in %q: %w", text, err)
	}
	return call, nil
}

func parseArgument(text string) (argument expression, rest string, err error) {
	if m := callStart.FindStringSubmatch(text); m != nil {
		return parseCall(m[1], text[len(m[0]):])
	}
	if m := quotedLiteral.FindStringSubmatch(text); m != nil {
		argument, err = parseQuoted(m[1])
		return argument, text[len(m[0]):], err
	}
	word := bareArgument.FindString(text)
	if strings.HasPrefix(word, "$") {
		argument, err = parsePath(word)
		return argument, text[len(word):], err
	}
	v, err := decode([]byte(word))
	if err != nil || strings.ContainsAny(word, `"[{`) {
		return nil, "", fmt.Errorf("expected an argument at %q", text)
	}
	return constant{v}, text[len(word):], nil
}

func parseCall(name, text string) (expression, string, error) {
	f, ok := functions[name]
	if !ok {
		return nil, "", fmt.Errorf("%s is not a supported function", name)
	}
	call := intrinsic{name: name}
	text, closed := strings.CutPrefix(text, ")")
	for !closed {
		argument, rest, err := parseArgument(strings.TrimSpace(text))
		if err != nil {
			return nil, "", err
		}
		call.arguments = append(call.arguments, argument)
		if text, closed = strings.CutPrefix(strings.TrimSpace(rest), ")"); !closed {
			if text, ok = strings.CutPrefix(text, ","); !ok {
				return nil, "", errors.New("expected a comma or a closing parenthesis")
			}
		}
	}
	if n := len(call.arguments); n < f.least || n > f.most {
		return nil, "", fmt.Errorf("%s cannot take %d arguments", name, n)
	}
	return call, text, nil
}

func parseQuoted(text string) (quoted, error) {
	var parts quoted
	var part []byte
	for i := 0; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], "{}"):
			parts, part = append(parts, string(part)), nil
			i++
		case text[i] == '\\':
			i++
			if !strings.Contains(`'{}\`, text[i:i+1]) {
				return nil, fmt.Errorf("the escape %q is not supported", text[i-1:i+1])
			}
			fallthrough
		default:
			part = append(part, text[i])
		}
	}
	return append(parts, string(part)), nil
}
