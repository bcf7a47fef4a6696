package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	tfe "github.com/hashicorp/go-tfe"
	"github.com/hashicorp/hcl/v2"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

const DefaultHCPHost = "app.terraform.io"

// maxHCPAnswer bounds, in bytes, each answer of the service, and so a state.
const maxHCPAnswer = 256 << 20

// HCPClient reads one organization of HCP Terraform or Terraform Enterprise, and changes nothing in it.
type HCPClient struct {
	api                *tfe.Client
	host, organization string
}

// ParseHCPAddress reads a host's name or URL. A token goes in clear only to this machine.
func ParseHCPAddress(text string) (*url.URL, error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil {
		return nil, errors.New("the address must be a host's name, such as " + DefaultHCPHost)
	}
	if u.Scheme != "https" && (u.Scheme != "http" || !deployment.Loopback(u.Hostname())) {
		return nil, fmt.Errorf("the token would reach %s unencrypted: use https", u.Host)
	}
	return &url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host)}, nil
}

func ConnectHCP(address *url.URL, token, organization string) (*HCPClient, error) {
	// The library's own retries of a server's errors would last for minutes.
	retrying := retryablehttp.NewClient()
	retrying.Logger, retrying.ErrorHandler = nil, retryablehttp.PassthroughErrorHandler
	retrying.RetryMax, retrying.RetryWaitMin = 3, 200*time.Millisecond
	retrying.HTTPClient.Transport = guard{address, bounded.Transport{Base: bounded.Transfer.Transport(nil), Limit: maxHCPAnswer}}
	api, err := tfe.NewClient(&tfe.Config{Address: address.String(), Token: token, HTTPClient: retrying.StandardClient()})
	if err != nil {
		return nil, fmt.Errorf("reaching %s: %w", address.Host, withoutURL(err))
	}
	return &HCPClient{api, address.Host, organization}, nil
}

// guard stands between the library and the network.
type guard struct {
	address *url.URL
	next    http.RoundTripper
}

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	// A state's link is its own credential, and may lead to any store.
	if request.URL.Scheme != g.address.Scheme || !strings.EqualFold(request.URL.Host, g.address.Host) {
		request = request.Clone(request.Context())
		request.Header.Del("Authorization")
	}
	response, err := g.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// The library ends the process on a value that is no number, and stalls on a tiny limit.
	if wait, err := strconv.ParseFloat(response.Header.Get("X-RateLimit-Reset"), 64); err != nil || wait > 60 {
		response.Header.Del("X-RateLimit-Reset")
	}
	if limit, err := strconv.ParseFloat(response.Header.Get("X-RateLimit-Limit"), 64); err != nil || limit < 4 {
		response.Header.Del("X-RateLimit-Limit")
	}
	return response, nil
}

// withoutURL keeps a state's link, which is a secret, out of messages.
func withoutURL(err error) error {
	for {
		inner, ok := errors.AsType[*url.Error](err)
		if !ok {
			return err
		}
		err = inner.Err
	}
}

// explain says what was being read. The service answers 404 to what a token may not see.
func (c *HCPClient) explain(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, tfe.ErrUnauthorized):
		return fmt.Errorf("%s refused the token: it may have expired, so run `terraform login %[1]s`", c.host)
	case errors.Is(err, tfe.ErrResourceNotFound):
		return fmt.Errorf("reading %s: %s has no such thing, or the token may not read it", what, c.host)
	}
	return fmt.Errorf("reading %s: %w", what, withoutURL(err))
}

// listPage is the shape of each of the library's lists.
type listPage[T any] = struct {
	*tfe.Pagination
	Items []T
}

// pages reads a list to its end. Some lists come whole, without pagination.
func pages[T any, List ~listPage[T]](list func(tfe.ListOptions) (*List, error)) (all []T, err error) {
	for number := 1; ; {
		answer, err := list(tfe.ListOptions{PageNumber: number, PageSize: 100})
		if err != nil {
			return nil, err
		}
		page := listPage[T](*answer)
		if all = append(all, page.Items...); page.Pagination == nil || page.NextPage == 0 {
			return all, nil
		}
		if page.NextPage <= number {
			return nil, fmt.Errorf("page %d leads back to page %d", number, page.NextPage)
		}
		number = page.NextPage
	}
}

// HCPToken finds a host's token where Terraform and its provider for the service do.
func HCPToken(host string, getenv func(string) string) (string, error) {
	dotted := "TF_TOKEN_" + strings.ReplaceAll(host, ".", "_")
	variable := strings.ReplaceAll(dotted, "-", "__")
	if token := strings.TrimSpace(cmp.Or(getenv(variable), getenv(dotted), getenv("TFE_TOKEN"))); token != "" {
		return token, nil
	}
	home := getenv("HOME")
	for _, name := range []string{cmp.Or(getenv("TF_CLI_CONFIG_FILE"), filepath.Join(home, ".terraformrc")), filepath.Join(home, ".terraform.d", "credentials.tfrc.json")} {
		text, err := bounded.ReadFile(name, 1<<20)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", fmt.Errorf("looking for the token: %w", err)
		}
		body, line := parseHCL(name, text)
		if body == nil {
			// The parser's own message could quote a token.
			return "", fmt.Errorf("%s:%d: the file does not parse: mend it, or set TFE_TOKEN", name, line)
		}
		for _, block := range blocks(body, hcl.BlockHeaderSchema{Type: "credentials", LabelNames: []string{"host"}}) {
			token := strings.TrimSpace(textOf(argument(block.Body, "token"), nil))
			if token != "" && strings.EqualFold(block.Labels[0], host) {
				return token, nil
			}
		}
	}
	return "", fmt.Errorf("there is no token for %s: run `terraform login %[1]s`, or set TFE_TOKEN", host)
}

// together is how many workspaces or sets are read at once. The library keeps to the rate limit.
const together = 4

// workspace is one of the organization's, and its place in the repository.
type workspace struct {
	*tfe.Workspace
	// The dir is empty for a workspace that is not this repository's, and elsewhere then says why.
	home
	elsewhere string
	// allTags is true once TagNames also has the tags with values.
	allTags bool

	own      []variable
	sets     []*tfe.VariableSet
	upstream []string
	// extras lists what is attached to the workspace and cannot be carried.
	extras []string
}

type variableSet struct {
	*tfe.VariableSet
	variables []variable
}

func (c *HCPClient) workspaces(ctx context.Context) ([]*workspace, error) {
	listed, err := pages(func(o tfe.ListOptions) (*tfe.WorkspaceList, error) {
		return c.api.Workspaces.List(ctx, c.organization, &tfe.WorkspaceListOptions{ListOptions: o})
	})
	all := lo.Map(listed, func(w *tfe.Workspace, _ int) *workspace { return &workspace{Workspace: w} })
	slices.SortFunc(all, func(a, b *workspace) int { return cmp.Compare(a.Name, b.Name) })
	// One made while the pages were read shifts another onto two of them.
	return slices.CompactFunc(all, func(a, b *workspace) bool { return a.ID == b.ID }), c.explain("the organization "+c.organization, err)
}

// optional is for what an organization's plan may lack, or a token may not see.
func optional(err error) error {
	if errors.Is(err, tfe.ErrResourceNotFound) {
		return nil
	}
	return err
}

// details reads what belongs to each workspace, and returns the sets that apply to any, by id.
func (c *HCPClient) details(ctx context.Context, chosen []*workspace) (map[string]*variableSet, error) {
	listed, unlisted := pages(func(o tfe.ListOptions) (*tfe.VariableSetList, error) {
		return c.api.VariableSets.List(ctx, c.organization, &tfe.VariableSetListOptions{ListOptions: o})
	})
	if optional(unlisted) != nil {
		return nil, c.explain("the variable sets", unlisted)
	}
	err := bounded.Each(ctx, together, chosen, func(ctx context.Context, _ int, w *workspace) (err error) {
		// A token sees some sets only through the workspace, and others only through the organization.
		w.sets, err = pages(func(o tfe.ListOptions) (*tfe.VariableSetList, error) {
			return c.api.VariableSets.ListForWorkspace(ctx, w.ID, &tfe.VariableSetListOptions{ListOptions: o})
		})
		if optional(err) != nil || err != nil && unlisted != nil {
			return c.explain("the variable sets of "+w.Name, err)
		}
		for _, set := range listed {
			if toWorkspace, toProject := w.attached(set); set.Global || toWorkspace || toProject {
				w.sets = append(slices.DeleteFunc(w.sets, func(s *tfe.VariableSet) bool { return s.ID == set.ID }), set)
			}
		}
		if err := c.own(ctx, w); err != nil {
			return err
		}
		return c.explain("the settings of "+w.Name, c.attachments(ctx, w))
	})
	if err != nil {
		return nil, err
	}
	sets := map[string]*variableSet{}
	for _, w := range chosen {
		for _, set := range w.sets {
			sets[set.ID] = cmp.Or(sets[set.ID], &variableSet{VariableSet: set})
		}
	}
	return sets, bounded.Each(ctx, together, lo.Values(sets), c.setVariables)
}

func (c *HCPClient) setVariables(ctx context.Context, _ int, set *variableSet) error {
	variables, err := pages(func(o tfe.ListOptions) (*tfe.VariableSetVariableList, error) {
		return c.api.VariableSetVariables.List(ctx, set.ID, &tfe.VariableSetVariableListOptions{ListOptions: o})
	})
	for _, v := range variables {
		set.variables = append(set.variables, variable{v.Key, v.Value, v.Description, v.Category, v.HCL, v.Sensitive, set.VariableSet})
	}
	return c.explain("the variable set "+set.Name, err)
}

func (c *HCPClient) own(ctx context.Context, w *workspace) error {
	variables, err := pages(func(o tfe.ListOptions) (*tfe.VariableList, error) {
		return c.api.Variables.List(ctx, w.ID, &tfe.VariableListOptions{ListOptions: o})
	})
	if err != nil {
		return c.explain("the variables of "+w.Name, err)
	}
	for _, v := range variables {
		w.own = append(w.own, variable{v.Key, v.Value, v.Description, v.Category, v.HCL, v.Sensitive, nil})
	}
	triggers, err := pages(func(o tfe.ListOptions) (*tfe.RunTriggerList, error) {
		return c.api.RunTriggers.List(ctx, w.ID, &tfe.RunTriggerListOptions{ListOptions: o, RunTriggerType: tfe.RunTriggerInbound})
	})
	if err != nil && optional(err) == nil {
		w.extras = append(w.extras, "the token may not read its run triggers: give the stack a depends_on for each")
	}
	for _, trigger := range triggers {
		w.upstream = append(w.upstream, trigger.SourceableName)
	}
	slices.Sort(w.upstream)
	return c.explain("the run triggers of "+w.Name, optional(err))
}

// attachments only asks whether there are any, so a first page is enough.
func (c *HCPClient) attachments(ctx context.Context, w *workspace) error {
	found := func(n int, err error, what string) error {
		if n > 0 {
			w.extras = append(w.extras, what)
		}
		return optional(err)
	}
	notices, err := c.api.NotificationConfigurations.List(ctx, w.ID, nil)
	if err := found(len(lo.FromPtr(notices).Items), err, "notifications: set up email or Slack in deployment.yaml"); err != nil {
		return err
	}
	tasks, err := c.api.WorkspaceRunTasks.List(ctx, w.ID, nil)
	if err := found(len(lo.FromPtr(tasks).Items), err, "run tasks: call each service from a script in a flow"); err != nil {
		return err
	}
	access, err := c.api.TeamAccess.List(ctx, &tfe.TeamAccessListOptions{WorkspaceID: w.ID})
	return found(len(lo.FromPtr(access).Items), err, "team access: give teams their roles under access in deployment.yaml, and name the approving team in the rule")
}

// policySets returns a note for each.
func (c *HCPClient) policySets(ctx context.Context) (notes []string, err error) {
	sets, err := pages(func(o tfe.ListOptions) (*tfe.PolicySetList, error) {
		return c.api.PolicySets.List(ctx, c.organization, &tfe.PolicySetListOptions{ListOptions: o})
	})
	for _, set := range sets {
		how := "write it in Rego"
		if set.Kind == tfe.OPA {
			how = "have its Rego read the plan as input, not input.plan"
		}
		notes = append(notes, fmt.Sprintf("the policy set %s is not checked: %s, and add it to the mandatory policies in deployment.yaml", set.Name, how))
	}
	return notes, c.explain("the policy sets", optional(err))
}

// What becomes of a workspace's state, or would in a dry run.
const (
	StateNone    = "none"
	StateCopied  = "copied"
	StateUpdated = "updated"
	StatePresent = "already there"
	StateFailed  = "failed"
)

// PutState stores a stack's state, which is nil if it has none, and says what became of it.
type PutState func(ctx context.Context, stack string, state []byte) (string, error)

// CopyStates makes each workspace's current state that of its stack, and sets
// its State. One that fails does not stop the others.
func (c *HCPClient) CopyStates(ctx context.Context, workspaces []Workspace, store PutState) error {
	// When the service is down, each further try only adds its retries.
	const patience = 5
	var failures []error
	inRow := 0
	for i := range workspaces {
		w := &workspaces[i]
		state, err := c.currentState(ctx, w)
		if inRow++; err == nil {
			inRow = 0
			w.State, err = store(ctx, w.Stack, state)
		}
		if err != nil {
			w.State, failures = StateFailed, append(failures, fmt.Errorf("%s: %w", w.Name, err))
		}
		if inRow == patience || ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

// currentState is nil for a workspace that has none.
func (c *HCPClient) currentState(ctx context.Context, w *Workspace) ([]byte, error) {
	version, err := c.api.StateVersions.ReadCurrent(ctx, w.id)
	switch {
	// The same answer hides a state from a token, and its stack would then create everything again.
	case errors.Is(err, tfe.ErrResourceNotFound) && !w.hasState:
		return nil, nil
	case err != nil:
		return nil, c.explain("its state", err)
	case version.DownloadURL == "":
		return nil, errors.New("its state cannot be downloaded: it is still being written, or is encrypted with the organization's own key, or the token may read only outputs")
	}
	state, err := c.api.StateVersions.Download(ctx, version.DownloadURL)
	if err != nil {
		return nil, c.explain("its state", err)
	}
	if _, err := plan.ParseState(state); err != nil {
		return nil, fmt.Errorf("the download is %w", err)
	}
	return text.Decode(state), nil
}
