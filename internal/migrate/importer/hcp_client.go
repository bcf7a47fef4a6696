package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	tfe "github.com/hashicorp/go-tfe"
	"github.com/hashicorp/hcl/v2"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
)

// DefaultHCPHost is HCP Terraform's.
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

// ConnectHCP reaches the service.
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
		if token, err := tokenIn(name, text, host); token != "" || err != nil {
			return token, err
		}
	}
	return "", fmt.Errorf("there is no token for %s: run `terraform login %[1]s`, or set TFE_TOKEN", host)
}

func tokenIn(name string, text []byte, host string) (string, error) {
	body, line := parseHCL(name, text)
	if body == nil {
		// The parser's own message could quote a token.
		return "", fmt.Errorf("%s:%d: the file does not parse: mend it, or set TFE_TOKEN", name, line)
	}
	for _, block := range blocks(body, hcl.BlockHeaderSchema{Type: "credentials", LabelNames: []string{"host"}}) {
		if strings.EqualFold(block.Labels[0], host) {
			return strings.TrimSpace(textOf(argument(block.Body, "token"), nil)), nil
		}
	}
	return "", nil
}
