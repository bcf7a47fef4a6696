package discover

import (
	"cmp"
	"encoding/hex"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// address locates a state. Any part may have holes.
type address struct {
	backend string
	// server tells apart installations, such as two S3-compatible services.
	// A reader often reaches the same one in another way, or leaves it to the environment.
	server string
	// container is the bucket or its like, and object the state's name in it.
	container, object string
}

// kept is the backend of an address inside the checkout.
const kept = "kept"

// key is empty unless the address is fully known.
func (a address) key() string {
	key := a.backend + ":" + strings.Join(slices.DeleteFunc([]string{a.server, a.container, a.object}, func(s string) bool { return s == "" }), "/")
	if a.object == "" || strings.Contains(key, hole) {
		return ""
	}
	return key
}

// setting returns one of a backend's settings: a Hole if it is computed, and fallback if it is not set.
type setting func(name, fallback string) string

// addressOf follows each backend's own rule for naming a workspace's state.
func (t *tracer) addressOf(backend, workspace string, get setting) address {
	a := address{backend: backend}
	// named is text in any workspace but the default one.
	named := func(text string) string {
		if workspace == stack.DefaultWorkspace {
			return ""
		}
		return text
	}
	switch backend {
	case "local":
		file := get("path", "terraform.tfstate")
		if workspace != stack.DefaultWorkspace {
			file = path.Join(get("workspace_dir", "terraform.tfstate.d"), workspace, "terraform.tfstate")
		}
		if inside, ok := t.place(file); ok {
			return address{backend: kept, object: inside}
		}
		a.object = path.Clean(file)
	case "s3":
		a.server = withoutUser(get("endpoints.s3", get("endpoint", "")))
		a.container, a.object = get("bucket", hole), path.Join(named(get("workspace_key_prefix", "env:")), named(workspace), get("key", hole))
	case "gcs":
		a.container, a.object = get("bucket", hole), strings.TrimLeft(path.Join(get("prefix", ""), workspace+".tfstate"), "/")
	case "azurerm":
		a.container, a.object = get("storage_account_name", hole)+"/"+get("container_name", hole), get("key", hole)+named("env:"+workspace)
	case "oss":
		a.container, a.object = get("bucket", hole), path.Join(get("prefix", "env:"), named(workspace), get("key", "terraform.tfstate"))
	case "cos":
		a.container, a.object = get("bucket", hole), path.Join(get("prefix", ""), named(workspace), get("key", "terraform.tfstate"))
	case "oci":
		a.container = get("namespace", hole) + "/" + get("bucket", hole)
		a.object = path.Join(named(get("workspace_key_prefix", "tf-state-env")), named(workspace), get("key", "terraform.tfstate"))
	case "consul":
		a.server, a.container, a.object = withoutUser(get("address", "")), get("datacenter", ""), get("path", hole)+named("-env:"+workspace)
	case "http":
		a.object = withoutUser(get("address", hole))
	case "pg":
		a.container, a.object = concealed(get("conn_str", hole)), path.Join(get("schema_name", "terraform_remote_state"), get("table_name", "states"), workspace)
	case "kubernetes":
		a.server = cmp.Or(withoutUser(get("host", "")), get("config_context", get("config_path", "")))
		a.container, a.object = get("namespace", "default"), "tfstate-"+workspace+"-"+get("secret_suffix", hole)
	case "remote", "cloud":
		a.backend, a.container = "remote", get("hostname", "app.terraform.io")+"/"+get("organization", hole)
		a.object = get("workspaces.name", get("workspaces.prefix", hole)+cmp.Or(named(workspace), hole))
	}
	return a
}

// withoutUser keeps credentials out of a key, which is stored and shown.
func withoutUser(address string) string {
	if u, err := url.Parse(address); err == nil && u.User != nil {
		u.User = nil
		address = u.String()
	}
	if before, query, ok := strings.Cut(address, "?"); ok {
		return before + "?" + concealed(query)
	}
	return strings.TrimSuffix(address, "/")
}

func concealed(text string) string {
	if strings.Contains(text, hole) {
		return hole
	}
	sum := hashOf(text)
	return hex.EncodeToString(sum[:8])
}

// lookup finds a dotted name in a backend's settings.
func lookup(config tfconfig.Value, name string) tfconfig.Value {
	for part := range strings.SplitSeq(name, ".") {
		// JSON syntax, and older configurations, put a nested block in a list.
		config = slices.Concat(config.Field(part), config.Field("0").Field(part))
	}
	return config
}

// backendSettings lays files, and then config, over those in a backend's block.
func backendSettings(t *tracer, root *tfconfig.Scope, names []string, config map[string]string) setting {
	files, backend := t.readValues("backend file", names), root.Module.Backend
	var block tfconfig.Value
	if backend != nil {
		block = root.Eval(backend.Config)
	}
	unreadable := slices.ContainsFunc(root.Module.Sources, func(f tfconfig.Source) bool { return f.Backend == backend && f.Problem != nil })
	return func(name, fallback string) string {
		if text, ok := config[name]; ok {
			return text
		}
		value := lookup(block, name)
		for _, file := range files {
			first, rest, nested := strings.Cut(name, ".")
			if given := root.Attribute(file, first); given != nil && nested {
				value = lookup(given, rest)
			} else if given != nil {
				value = given
			}
		}
		if text, ok := value.Known(); ok {
			return text
		}
		if len(value) > 0 || unreadable {
			return hole
		}
		return fallback
	}
}

// namedBySettings reports whether the backend settings alone give each of the directory's workspaces a state of its own.
func namedBySettings(t *tracer, root *tfconfig.Scope, kind string, get setting) bool {
	own := t.settings.perWorkspace
	if len(own) == 0 || root.Module.Backend == nil {
		// A script may write a backend that takes them.
		return len(own) > 0
	}
	common := backendSettings(t, root, lo.Without(t.BackendFiles, own...), lo.OmitByKeys(t.BackendConfig, own))
	return t.addressOf(kind, stack.DefaultWorkspace, common) != t.addressOf(kind, stack.DefaultWorkspace, get)
}

// findState says where the stack's state is, and holds a stack whose state Stepform cannot work with.
func (t *tracer) findState(root *tfconfig.Scope) {
	get := backendSettings(t, root, t.BackendFiles, t.BackendConfig)
	d, backend := t.commit.dirs[t.Dir], root.Module.Backend
	if backend == nil && (d.terragrunt || d.broken()) {
		return
	}
	kind := "local"
	if backend != nil {
		kind, t.State.Backend = backend.Type, backend.Type
	}
	own := cmp.Or(t.settings.workspace, stack.DefaultWorkspace)
	workspace, named := cmp.Or(t.settings.engineWorkspace, own), namedBySettings(t, root, kind, get)
	if t.address = t.addressOf(kind, workspace, get); t.address.backend == kept && (!named || backend == nil) {
		// Kept state is one for each stack, whatever the engine selects.
		if t.address = t.addressOf(kind, own, get); t.address.backend != kept {
			workspace = own
		}
	}
	t.State.Key, t.State.Kept = t.address.key(), t.address.backend == kept
	if a := t.addressOf(kind, stack.DefaultWorkspace, get); !t.State.Kept && a.backend != kept && a.object != "" && !strings.Contains(a.object, hole) {
		t.State.Address = a.backend + ":" + path.Join(strings.ReplaceAll(a.container, hole, "*"), a.object)
	}
	if t.State.Kept && t.State.Key != "" {
		t.State.LocalPath = t.address.object
	}
	if workspace != stack.DefaultWorkspace {
		t.Workspace = workspace
	}
	flow := t.commit.catalog.Flows[t.settings.flow]
	scripted := len(flow.BeforeInit()) > 0

	switch {
	case kind == "cloud" || kind == "remote":
		t.hold("its %s backend runs plans in HCP Terraform or Terraform Enterprise: move its state to another backend, or exclude it in %s", kind, repoconfig.FileName)
	case backend == nil && !scripted && (len(t.BackendConfig) > 0 || len(t.BackendFiles) > 0):
		t.hold("%s gives it backend settings, and it has no backend block to take them: add the block", repoconfig.FileName)
	case named && t.Workspace != "" && t.settings.engineWorkspace == "":
		t.State.Key, t.State.LocalPath, t.Mistaken = "", "", true
		t.hold("its backend settings differ by workspace, so its state may be in the engine's default workspace or in %s: in %s, add `engine_workspace: default` "+
			"if the settings alone name the state, or `engine_workspace: \"%s\"` if the engine selects a workspace too", own, repoconfig.FileName, repoconfig.Placeholder)
	case kind == "local" && t.State.Key == "":
		t.hold("the path of its local backend is computed: write it out, or set it with backend_config in %s", repoconfig.FileName)
	case t.address.backend == "local" && (!path.IsAbs(t.address.object) || git.Within(t.address.object, tfconfig.Checkout)):
		t.hold("its local backend's relative path %s leaves the repository, so a job would lose the state: use an absolute path, or one inside the repository", t.address.object)
	case t.workspaceFile != "" && t.settings.workspace+t.settings.engineWorkspace == "" && (!t.State.Kept || scripted):
		// It is not known which of its backend's states the directory will use.
		t.State.Key, t.standIn = "", true
		t.hold("%s reads terraform.workspace: list the directory's workspaces in %s, or give it workspaces: [default]", t.workspaceFile, repoconfig.FileName)
	case kind == "http" && t.Workspace != "":
		t.State.Key = ""
		t.hold("the http backend has no workspaces: give each environment a directory of its own")
	}
}

// holdSharedStates holds every stack whose state another one claims.
func (s *snapshot) holdSharedStates() {
	for key, claimants := range lo.GroupBy(s.found, func(f *found) string { return f.State.Key }) {
		for i, f := range claimants {
			if key != "" && len(claimants) > 1 {
				f.hold("it uses the same state as %s (%s): give each stack a state of its own", claimants[(i+1)%len(claimants)].Name, key)
			}
		}
	}
}

// remote is a state that a stack may read.
type remote struct {
	address
	file string
	line int
}

// maxCombinations bounds the addresses tried for one terraform_remote_state.
const maxCombinations = 4096

// readRemote notes each address that a terraform_remote_state could have. With
// for_each, its settings have several values, and every combination is tried.
func (t *tracer) readRemote(file string, r tfconfig.Remote, arguments tfconfig.Value) {
	config := arguments.Field("config")
	values := map[string][]string{"backend": arguments.Field("backend").Texts(), "workspace": arguments.Field("workspace").Texts()}
	if len(values["backend"]) == 0 {
		return
	}
	var varying []string
	choice := map[string]int{}
	get := func(name, fallback string) string {
		texts, ok := values[name]
		if !ok {
			texts = lookup(config, name).Texts()
			values[name] = texts
		}
		if len(texts) == 0 {
			return fallback
		}
		if len(texts) > 1 && !slices.Contains(varying, name) {
			varying = append(varying, name)
		}
		return texts[choice[name]]
	}
	for range maxCombinations {
		a := t.addressOf(get("backend", ""), cmp.Or(get("workspace", ""), stack.DefaultWorkspace), get)
		t.remotes = append(t.remotes, remote{a, file, r.Line})
		if a.backend == kept {
			t.add(t.commit.group(selector{path: a.object})) // The state may be a committed file.
		}
		next := slices.IndexFunc(varying, func(name string) bool { return choice[name]+1 < len(values[name]) })
		if next < 0 {
			return
		}
		for _, name := range varying[:next] {
			choice[name] = 0
		}
		choice[varying[next]]++
	}
	t.remotes = append(t.remotes, remote{address{object: hole}, file, r.Line})
}

// noteUnlisted records the states that the backends of left-out directories name.
func (s *snapshot) noteUnlisted() {
	for _, l := range s.catalog.LeftOut {
		d := s.dirs[l.Dir]
		if d == nil || d.module("").Backend == nil {
			continue
		}
		t := &tracer{commit: s, found: &found{Stack: stack.Stack{Name: l.Dir, Dir: l.Dir}}}
		root := tfconfig.Root{Module: d.module(""), Workspace: hole, Load: t.load}
		if t.findState(root.Scope()); t.State.Address != "" && !strings.Contains(t.address.container, hole) {
			put(&s.catalog.Unlisted, t.State.Address, l.Dir)
		}
	}
}
