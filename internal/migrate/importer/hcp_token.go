package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/stepform/stepform/internal/bounded"
)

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
