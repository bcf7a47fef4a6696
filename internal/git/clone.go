package git

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// A shallow clone of one commit travels in two parts, each a directory with a
// .git in it. WriteTree has the content, which many commits can share, and
// WriteHead the rest. Unpacked in one place, they are ready for CheckOut.

// WriteTree writes the objects of a commit's tree in dir, the same bytes for the same tree.
func (r *Repo) WriteTree(ctx context.Context, commit, dir string) error {
	name := filepath.Join(dir, ".git", "objects", "pack", "pack-tree.pack")
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	pack, err := os.Create(name)
	if err != nil {
		return err
	}
	// Deltas and compression would depend on how the objects happen to be stored here.
	settings := []setting{{"pack.useBitmaps", "false"}, {"pack.writeReverseIndex", "false"}, {"pack.indexVersion", "2"}, {"core.fsync", "none"}}
	var stderr bytes.Buffer
	cmd := r.command(ctx, settings, "pack-objects", "--quiet", "--revs", "--stdout", "--no-reuse-object", "--window=0", "--compression=0")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(commit+"^{tree}\n"), pack, &stderr
	if err = cmd.Run(); err != nil {
		err = r.explain(ctx, err, stderr.String())
	}
	if err = errors.Join(err, pack.Close()); err == nil {
		_, err = r.gitWith(ctx, settings, "index-pack", name)
	}
	if err != nil {
		return fmt.Errorf("packing the tree of %.12s: %w", commit, err)
	}
	return nil
}

// Head says what a clone has checked out, and where it came from.
type Head struct {
	// Commit is a full id. Without a Branch it is detached.
	Commit, Branch string
	// Origin may be empty. Any credential in it is left out.
	Origin string
}

// WriteHead writes in dir all of a clone's .git that WriteTree does not. It has
// no history, no tag, no hook and no credential.
func (r *Repo) WriteHead(ctx context.Context, head Head, dir string) error {
	raw, err := r.output(ctx, r.command(ctx, nil, "cat-file", "commit", head.Commit), io.Discard)
	if err != nil {
		return fmt.Errorf("reading commit %.12s: %w", head.Commit, err)
	}
	var loose bytes.Buffer
	object := zlib.NewWriter(&loose)
	_, err = fmt.Fprintf(object, "commit %d\x00%s", len(raw), raw)
	err = errors.Join(err, object.Close())

	id := head.Commit + "\n"
	files := map[string]string{
		"HEAD": id, "shallow": id, "config": head.config(),
		path.Join("objects", head.Commit[:2], head.Commit[2:]): loose.String(),
	}
	if head.Branch != "" {
		files["HEAD"], files["refs/heads/"+head.Branch] = "ref: refs/heads/"+head.Branch+"\n", id
		if head.Origin != "" {
			files["refs/remotes/origin/"+head.Branch] = id
		}
	}
	err = errors.Join(err, os.MkdirAll(filepath.Join(dir, ".git", "refs"), 0o755))
	root, openErr := os.OpenRoot(filepath.Join(dir, ".git"))
	if openErr != nil {
		return openErr
	}
	defer root.Close()
	for name, text := range files {
		err = errors.Join(err, root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(name, []byte(text), 0o644))
	}
	return err
}

var configEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (h Head) config() string {
	text := "[core]\n\trepositoryformatversion = 0\n"
	if len(h.Commit) == 64 {
		text = "[extensions]\n\tobjectformat = sha256\n[core]\n\trepositoryformatversion = 1\n"
	}
	text += "\tfilemode = true\n\tbare = false\n"
	if h.Origin == "" {
		return text
	}
	origin, _ := withoutUser(h.Origin)
	if u, err := url.Parse(origin); err == nil && u.User != nil {
		u.User = url.User(u.User.Username())
		origin = u.String()
	}
	return text + "[remote \"origin\"]\n\turl = \"" + configEscapes.Replace(origin) + "\"\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n"
}

// CheckOut writes the files of the clone in dir as Git does on a machine with no
// settings of its own: the commit's attributes count, and no filter or hook runs.
// A file that an earlier call wrote, and whose content is still right, stays.
func CheckOut(ctx context.Context, dir string) error {
	r, cmd := isolated(ctx, dir)
	if cmd.Err != nil {
		return r.explain(ctx, cmd.Err, "")
	}
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", checkOutScript, cmd.Path}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("checking out the commit: %w", r.explain(ctx, err, string(out)))
	}
	return nil
}

// checkOutScript sets the umask because archive_file hashes modes, which must not
// depend on whose shell started the job. Its $0 is git.
const checkOutScript = `umask 022
[ ! -e .git/index ] || "$0" update-index -q --ignore-missing --refresh
exec "$0" read-tree --reset -u HEAD`

// Branch names the branch that a clone would check out: the remote's default or
// the one that was fetched, or else the working copy's. It is empty if there is none.
func (r *Repo) Branch(ctx context.Context) (string, error) {
	ref, err := "", error(nil)
	switch o := r.remote; {
	case o == nil:
		if ref, err = r.git(ctx, "symbolic-ref", "--quiet", "HEAD"); answeredNo(err) {
			return "", nil
		}
	case o.branch != "HEAD":
		ref = o.branch
	default:
		var refs []Ref
		refs, err = r.listRefs(ctx, o.url, "HEAD")
		if i := slices.IndexFunc(refs, func(ref Ref) bool { return ref.Name == "HEAD" }); i >= 0 {
			ref = refs[i].Target
		}
	}
	if err != nil {
		return "", fmt.Errorf("finding the branch's name: %w", err)
	}
	if name, ok := strings.CutPrefix(ref, "refs/heads/"); ok && checksOut(name) && plainRef(name) {
		return name, nil
	}
	return "", nil
}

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
	files := lo.Filter(tree, func(e Entry, _ int) bool { return e.Mode <= Executable })
	rules := lo.Filter(files, func(e Entry, _ int) bool { return path.Base(e.Path) == ".gitattributes" })
	if len(rules) == 0 {
		return nil, nil
	}
	out, err := r.checkAttributes(ctx, rules, files)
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
	return r.Blobs(ctx, idsOf(rules), func(i int, size int64, content io.Reader) error {
		if size >= maxAttributes {
			return nil
		}
		return write(rules[i].Path, content)
	})
}

func (r *Repo) checkAttributes(ctx context.Context, rules, files []Entry) (string, error) {
	dir, err := os.MkdirTemp("", "stepform-attributes-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := r.writeRules(ctx, dir, rules); err != nil {
		return "", err
	}
	var paths bytes.Buffer
	for _, file := range files {
		paths.WriteString(file.Path + "\x00")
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
	// The attribute's former name is crlf.
	text := cmp.Or(values["text"], values["crlf"])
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
