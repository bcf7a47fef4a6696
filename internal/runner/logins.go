package runner

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// withLogins adds what Git needs to fetch private modules. Only init gets it,
// so that no provider or provisioner does, and it is written to no file that
// could travel with the plan.
func (s *session) withLogins(env map[string]string) map[string]string {
	if len(s.Work.Logins) == 0 {
		return env
	}
	all := map[string]string{}
	maps.Copy(all, env)
	count, _ := strconv.Atoi(s.env["GIT_CONFIG_COUNT"])
	set := func(key, value string) {
		all[fmt.Sprint("GIT_CONFIG_KEY_", count)], all[fmt.Sprint("GIT_CONFIG_VALUE_", count)] = key, value
		count++
	}
	for _, login := range s.Work.Logins {
		address := strings.TrimSuffix(login.URL, ".git")
		u, err := url.Parse(address)
		if err != nil {
			continue
		}
		basic := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Token))
		s.secrets.Add(login.Token, basic)
		for _, form := range []string{address, address + ".git"} {
			set("http."+form+".extraHeader", "Authorization: Basic "+basic)
			// After a redirect, Git would send the header to the new address too.
			set("http."+form+".followRedirects", "false")
		}
		// Sources written for a laptop's SSH key work unchanged.
		set("url."+address+".insteadOf", "git@"+u.Hostname()+":"+strings.TrimPrefix(u.Path, "/"))
		set("url."+address+".insteadOf", "ssh://git@"+u.Hostname()+u.Path)
	}
	all["GIT_CONFIG_COUNT"] = strconv.Itoa(count)
	return all
}

// startRegistry lets the engine read the deployment's modules. The job's token
// replaces one that the server's user has for the same host, which may read more.
func (s *session) startRegistry() error {
	registry := s.Work.Registry
	if registry == nil {
		return nil
	}
	s.secrets.Add(registry.Token)
	add := addHostToken
	if !stack.ReleaseReadsTokens(s.cli.Version) {
		add = addHostTokenFile
	}
	// The job's directory is outside the bundle.
	if err := add(s.env, s.cli.Name == engine.OpenTofu, s.dir, registry.Host, registry.Token); err != nil {
		return fmt.Errorf("giving the engine its token for %s: %w", registry.Host, err)
	}
	return nil
}

// envCLIConfig names the one configuration file that an engine then reads.
const envCLIConfig = "TF_CLI_CONFIG_FILE"

const hostTokenPrefix = "TF_TOKEN_"

// namesHost reports whether a variable holds the token for host.
func namesHost(variable, host string) bool {
	name, ok := strings.CutPrefix(variable, hostTokenPrefix)
	return ok && strings.EqualFold(strings.NewReplacer("__", "-", "_", ".").Replace(name), host)
}

// addHostToken changes env, the environment of Terraform or, with tofu, of OpenTofu,
// and leaves the rest of its CLI configuration as the user has it.
// A variable's name cannot hold a port, so such a host needs a file, which is written in dir.
func addHostToken(env map[string]string, tofu bool, dir, host, token string) error {
	maps.DeleteFunc(env, func(variable, _ string) bool { return namesHost(variable, host) })
	if strings.Contains(host, ":") {
		return addHostTokenFile(env, tofu, dir, host, token)
	}
	env[hostTokenPrefix+strings.NewReplacer("-", "__", ".", "_").Replace(host)] = token
	return nil
}

// addHostTokenFile is addHostToken by a file, for any host.
func addHostTokenFile(env map[string]string, tofu bool, dir, host, token string) error {
	var merged bytes.Buffer
	for _, file := range usualCLIConfigs(env, tofu) {
		if err := addCLIConfig(&merged, file); err != nil {
			return fmt.Errorf("reading the CLI configuration %s: %w", file, err)
		}
	}
	// Of two blocks for one host, the last counts.
	fmt.Fprintf(&merged, "credentials %q {\n  token = %q\n}\n", host, token)
	env[envCLIConfig] = filepath.Join(dir, "registry.tfrc")
	return os.WriteFile(env[envCLIConfig], merged.Bytes(), 0o600)
}

// usualCLIConfigs lists the files that the engine would have read.
func usualCLIConfigs(env map[string]string, tofu bool) []string {
	if named := cmp.Or(env[envCLIConfig], env["TERRAFORM_CONFIG"]); named != "" {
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
	all, dir := []string{firstExisting(files)}, firstExisting(dirs)
	entries, _ := os.ReadDir(dir) // Most people have no such directory.
	for _, entry := range entries {
		if strings.HasSuffix(strings.TrimSuffix(entry.Name(), ".json"), ".tfrc") {
			all = append(all, filepath.Join(dir, entry.Name()))
		}
	}
	return all
}

// firstExisting prefers a path that exists.
func firstExisting(paths []string) string {
	return paths[max(0, slices.IndexFunc(paths, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}))]
}

func addCLIConfig(merged *bytes.Buffer, file string) error {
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
