package engine

import (
	_ "embed"
	"encoding/json"
	"runtime"
	"slices"
)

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
