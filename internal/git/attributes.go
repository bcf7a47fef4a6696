package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Attributes is how .gitattributes makes a file's checkout differ from its blob.
type Attributes struct {
	// Filter names the file's filter driver, if it has one.
	Filter string
	// Conversion describes what Git itself does to the content, given no
	// configuration. It is empty for text=auto and eol=lf, which only act on the way in.
	Conversion string
}

// maxAttributes is the size from which Git ignores a .gitattributes.
const maxAttributes = 100 << 20

// Attributes returns the files of a tree that have a filter or a conversion.
// Git is asked in a scratch repository that has only the tree's .gitattributes
// files, so that nothing of this machine or this clone has a say.
func (r *Repo) Attributes(ctx context.Context, tree []Entry) (map[string]Attributes, error) {
	var rules []Entry
	for _, entry := range tree {
		if entry.Mode <= Executable && path.Base(entry.Path) == ".gitattributes" {
			rules = append(rules, entry)
		}
	}
	if len(rules) == 0 {
		return nil, nil
	}
	dir, err := os.MkdirTemp("", "stepform-attributes-")
	if err != nil {
		return nil, fmt.Errorf("reading .gitattributes: %w", err)
	}
	defer os.RemoveAll(dir)
	var out string
	if err = r.writeRules(ctx, dir, rules); err == nil {
		out, err = checkAttributes(ctx, dir, tree)
	}
	if err != nil {
		return nil, fmt.Errorf("reading .gitattributes: %w", err)
	}
	return parseAttributes(out), nil
}

// writeRules makes dir an empty repository, with these files in its working tree.
func (r *Repo) writeRules(ctx context.Context, dir string, rules []Entry) error {
	write := func(name string, content io.Reader) error {
		file := filepath.Join(dir, name)
		data, err := io.ReadAll(content)
		return errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, data, 0o600))
	}
	if err := errors.Join(write(".git/HEAD", strings.NewReader("ref: refs/heads/main\n")),
		os.Mkdir(filepath.Join(dir, ".git", "objects"), 0o700), os.Mkdir(filepath.Join(dir, ".git", "refs"), 0o700)); err != nil {
		return err
	}
	ids := make([]string, len(rules))
	for i, entry := range rules {
		ids[i] = entry.ID
	}
	return r.Blobs(ctx, ids, func(i int, size int64, content io.Reader) error {
		if size >= maxAttributes {
			return nil
		}
		return write(rules[i].Path, content)
	})
}

func checkAttributes(ctx context.Context, dir string, tree []Entry) (string, error) {
	var paths bytes.Buffer
	for _, entry := range tree {
		if entry.Mode <= Executable {
			paths.WriteString(entry.Path)
			paths.WriteByte(0)
		}
	}
	scratch, cmd := isolated(ctx, dir, "check-attr", "--all", "--stdin", "-z")
	cmd.Stdin = &paths
	return scratch.output(ctx, cmd, io.Discard)
}

// parseAttributes reads records of a path, an attribute and its value. Those of one path are together.
func parseAttributes(out string) map[string]Attributes {
	all, values := map[string]Attributes{}, map[string]string{}
	for out != "" {
		var file, name string
		file, out, _ = strings.Cut(out, "\x00")
		name, out, _ = strings.Cut(out, "\x00")
		values[name], out, _ = strings.Cut(out, "\x00")
		if next, _, _ := strings.Cut(out, "\x00"); next != file {
			if a := attributesOf(values); a != (Attributes{}) {
				all[file] = a
			}
			clear(values)
		}
	}
	return all
}

func attributesOf(values map[string]string) (a Attributes) {
	named := func(value string) bool { return value != "" && value != "set" && value != "unset" }
	if named(values["filter"]) {
		a.Filter = values["filter"]
	}
	text := values["text"]
	if text == "" {
		text = values["crlf"] // The attribute's former name.
	}
	switch {
	case values["eol"] != "crlf" || text == "unset":
	case text == "auto":
		a.Conversion += " text=auto eol=crlf"
	default:
		a.Conversion += " eol=crlf"
	}
	if values["ident"] == "set" {
		a.Conversion += " ident"
	}
	if encoding := strings.ToUpper(values["working-tree-encoding"]); named(values["working-tree-encoding"]) && encoding != "UTF-8" && encoding != "UTF8" {
		a.Conversion += " working-tree-encoding=" + encoding
	}
	return a
}
