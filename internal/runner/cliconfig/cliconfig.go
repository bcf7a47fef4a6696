// Package cliconfig gives an engine a token for a host, and leaves the rest of
// its CLI configuration as the user has it.
package cliconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// EnvFile names the one configuration file that an engine then reads.
const EnvFile = "TF_CLI_CONFIG_FILE"

const tokenPrefix = "TF_TOKEN_"

// Names reports whether a variable holds the token for host.
func Names(variable, host string) bool {
	name, ok := strings.CutPrefix(variable, tokenPrefix)
	return ok && strings.EqualFold(strings.NewReplacer("__", "-", "_", ".").Replace(name), host)
}

// AddToken changes env, the environment of Terraform or, with tofu, of OpenTofu.
// A variable's name cannot hold a port, so such a host needs a file, which is written in dir.
func AddToken(env map[string]string, tofu bool, dir, host, token string) error {
	maps.DeleteFunc(env, func(variable, _ string) bool { return Names(variable, host) })
	if strings.Contains(host, ":") {
		return AddTokenFile(env, tofu, dir, host, token)
	}
	env[tokenPrefix+strings.NewReplacer("-", "__", ".", "_").Replace(host)] = token
	return nil
}

// AddTokenFile is AddToken by a file, for any host.
func AddTokenFile(env map[string]string, tofu bool, dir, host, token string) error {
	var merged bytes.Buffer
	for _, file := range usual(env, tofu) {
		if err := add(&merged, file); err != nil {
			return fmt.Errorf("reading the CLI configuration %s: %w", file, err)
		}
	}
	// Of two blocks for one host, the last counts.
	fmt.Fprintf(&merged, "credentials %q {\n  token = %q\n}\n", host, token)
	env[EnvFile] = filepath.Join(dir, "registry.tfrc")
	return os.WriteFile(env[EnvFile], merged.Bytes(), 0o600)
}

// usual lists the files that the engine would have read.
func usual(env map[string]string, tofu bool) []string {
	if named := cmp.Or(env[EnvFile], env["TERRAFORM_CONFIG"]); named != "" {
		return []string{named}
	}
	home := env["HOME"]
	files, dirs := []string{filepath.Join(home, ".terraformrc")}, []string{filepath.Join(home, ".terraform.d")}
	if tofu {
		files = slices.Insert(files, 0, filepath.Join(home, ".tofurc"))
		if xdg := env["XDG_CONFIG_HOME"]; xdg != "" {
			files, dirs = append(files, filepath.Join(xdg, "opentofu", "tofurc")), append(dirs, filepath.Join(xdg, "opentofu"))
		}
	}
	all, dir := []string{first(files)}, first(dirs)
	entries, _ := os.ReadDir(dir) // Most people have no such directory.
	for _, entry := range entries {
		if strings.HasSuffix(strings.TrimSuffix(entry.Name(), ".json"), ".tfrc") {
			all = append(all, filepath.Join(dir, entry.Name()))
		}
	}
	return all
}

// first prefers a path that exists.
func first(paths []string) string {
	return paths[max(0, slices.IndexFunc(paths, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}))]
}

func add(merged *bytes.Buffer, file string) error {
	content, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if content = bytes.TrimSpace(text.Decode(content)); !bytes.HasPrefix(content, []byte("{")) {
		merged.Write(append(content, '\n'))
		return nil
	}
	return writeBody(merged, content)
}

// labelled are the blocks whose JSON form has an object for their labels.
var labelled = []string{"credentials", "credentials_helper", "host", "oci_credentials"}

// writeBody rewrites a JSON object in the native syntax, since one file cannot mix the two.
func writeBody(out *bytes.Buffer, object json.RawMessage) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(object, &members); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := writeMember(out, fmt.Sprintf("%q", name), members[name], slices.Contains(labelled, name)); err != nil {
			return err
		}
	}
	return nil
}

func writeMember(out *bytes.Buffer, head string, value json.RawMessage, hasLabels bool) (err error) {
	var items []json.RawMessage
	var labels map[string]json.RawMessage
	switch {
	case json.Unmarshal(value, &items) == nil && (items == nil || len(items) > 0 && items[0][0] == '{'):
		for _, item := range items {
			err = errors.Join(err, writeMember(out, head, item, hasLabels))
		}
	case value[0] != '{':
		fmt.Fprintf(out, "%s = %s\n", head, value)
	case hasLabels && json.Unmarshal(value, &labels) == nil:
		for _, label := range slices.Sorted(maps.Keys(labels)) {
			err = errors.Join(err, writeMember(out, fmt.Sprintf("%s %q", head, label), labels[label], false))
		}
	default:
		fmt.Fprintf(out, "%s {\n", head)
		err = writeBody(out, value)
		out.WriteString("}\n")
	}
	return err
}
