package engine

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/hashicorp/go-version"

	"github.com/stepform/stepform/internal/bounded"
)

// Limits in bytes on what a release host may send.
const (
	maxDocument = bounded.MaxAnswer
	maxArchive  = 1 << 30
)

var (
	errNoRelease = errors.New("no such release")
	errNotFound  = errors.New("not found")
)

// source is where one engine's releases come from: its maker, or a mirror.
type source struct {
	maker
	indexURL, releasesURL *url.URL
	client                *retryablehttp.Client
}

func (f Finder) source(m maker) (source, error) {
	s := source{maker: m, client: retryablehttp.NewClient()}
	s.client.HTTPClient.Transport = bounded.Transfer.Transport(nil)
	s.client.Logger = nil
	s.client.RetryMax = 3
	s.client.RetryWaitMin = 200 * time.Millisecond
	s.client.ErrorHandler = retryablehttp.PassthroughErrorHandler

	mirror := cmp.Or(f.Mirror, os.Getenv(EnvMirror))
	index, err1 := url.Parse(cmp.Or(mirror, m.indexBase))
	releases, err2 := url.Parse(cmp.Or(mirror, m.releaseBase))
	if err1 != nil || err2 != nil || index.Host == "" || index.Scheme != "https" && index.Scheme != "http" {
		// The text is left out, since it may hold a password.
		return source{}, errors.New("the engine mirror is not an http or https URL")
	}
	if mirror != "" {
		index, releases = index.JoinPath(m.program), releases.JoinPath(m.program)
	}
	s.indexURL, s.releasesURL = index.JoinPath(m.index), releases
	return s, nil
}

// newest picks the release to install. A prerelease is taken only when it is named.
func (s source) newest(ctx context.Context, w want) (string, error) {
	if w.exact != nil {
		if !w.accepts(w.exact.String()) {
			return "", fmt.Errorf("no version can satisfy %q", w.text)
		}
		return w.exact.String(), nil
	}
	data, err := s.read(ctx, s.indexURL)
	if err != nil {
		return "", err
	}
	listed, err := s.versions(data)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", s.indexURL.Redacted(), err)
	}
	var best *version.Version
	for _, text := range listed {
		v, err := version.NewVersion(text)
		if err == nil && v.Prerelease()+v.Metadata() == "" && w.accepts(text) && (best == nil || v.GreaterThan(best)) {
			best = v
		}
	}
	if best == nil {
		return "", fmt.Errorf("%w for %s in %s", errNoRelease, platform, s.indexURL.Redacted())
	}
	return best.String(), nil
}

func (s source) file(v, name string) *url.URL {
	return s.releasesURL.JoinPath(s.tag+v, name)
}

func (s source) read(ctx context.Context, u *url.URL) ([]byte, error) {
	var data bytes.Buffer
	err := s.download(ctx, u, &data, maxDocument)
	return data.Bytes(), err
}

func (s source) download(ctx context.Context, u *url.URL, to io.Writer, limit int64) error {
	req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return fmt.Errorf("get %s: %w", u.Redacted(), err)
	}
	resp, err := s.client.Do(req)
	if resp == nil {
		return fmt.Errorf("%w (without access to that host, put the engine on PATH or set %s)", err, EnvMirror)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		_, err = io.Copy(to, bounded.Reader(resp.Body, limit))
	// A bucket that may not be listed says 403 for a missing file.
	case http.StatusNotFound, http.StatusForbidden:
		err = fmt.Errorf("%w (status %d)", errNotFound, resp.StatusCode)
	default:
		err = fmt.Errorf("status %d", resp.StatusCode)
	}
	if err != nil {
		return fmt.Errorf("get %s: %w", u.Redacted(), err)
	}
	return nil
}

const platform = runtime.GOOS + "_" + runtime.GOARCH

var (
	//go:embed keys/terraform.asc
	terraformKey []byte
	//go:embed keys/opentofu.asc
	openTofuKey []byte
)

// maker says how an engine is published.
type maker struct {
	name, title, program string
	// module is the Go module that a real build is made from.
	module string
	guide  string
	key    []byte
	// A mirror has index and the release directories under the program's name.
	indexBase, index string
	releaseBase      string
	// tag goes before the version in the name of a release's directory.
	tag string
	// signatures are the endings of the checksum file's signature, in order of preference.
	signatures []string
	// versions reads the index, and returns what is built for this platform.
	versions func(index []byte) ([]string, error)
}

var makers = map[string]maker{
	Terraform: {
		name: Terraform, title: "Terraform", program: "terraform",
		module:    "github.com/hashicorp/terraform",
		guide:     "https://developer.hashicorp.com/terraform/install",
		key:       terraformKey,
		indexBase: "https://releases.hashicorp.com/terraform", index: "index.json",
		releaseBase: "https://releases.hashicorp.com/terraform",
		// The plain .sig of an old release can be by a key that has since been replaced.
		signatures: []string{".72D7468F.sig", ".sig"},
		versions:   terraformVersions,
	},
	OpenTofu: {
		name: OpenTofu, title: "OpenTofu", program: "tofu",
		module:    "github.com/opentofu/opentofu",
		guide:     "https://opentofu.org/docs/intro/install/",
		key:       openTofuKey,
		indexBase: "https://get.opentofu.org/tofu", index: "api.json",
		releaseBase: "https://github.com/opentofu/opentofu/releases/download", tag: "v",
		signatures: []string{".gpgsig"},
		versions:   openTofuVersions,
	},
}

func archiveName(program, version string) string {
	return program + "_" + version + "_" + platform + ".zip"
}

func terraformVersions(data []byte) ([]string, error) {
	type build struct {
		OS   string `json:"os"`
		Arch string `json:"arch"`
	}
	var index struct {
		Versions map[string]struct {
			Builds []build `json:"builds"`
		} `json:"versions"`
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, err
	}
	var versions []string
	for v, release := range index.Versions {
		if slices.Contains(release.Builds, build{runtime.GOOS, runtime.GOARCH}) {
			versions = append(versions, v)
		}
	}
	return versions, nil
}

func openTofuVersions(data []byte) ([]string, error) {
	var index struct {
		Versions []struct {
			ID    string   `json:"id"`
			Files []string `json:"files"`
		} `json:"versions"`
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, err
	}
	var versions []string
	for _, release := range index.Versions {
		if slices.Contains(release.Files, archiveName("tofu", release.ID)) {
			versions = append(versions, release.ID)
		}
	}
	return versions, nil
}
