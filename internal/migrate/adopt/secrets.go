package adopt

import (
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// terraformer's state marks nothing as sensitive, so names have to tell too.
var (
	// secretName is for arguments that are written out, where a mistake costs the user a variable.
	secretName = regexp.MustCompile(`(?i)(^|[_-])(password|passwd|passphrase|secret|token|(private|secret|secret_access|api|preshared)_?key(_pem|_openssh)?|secret_(string|binary)|connection_string|plaintext)$`)
	// riskyName is for values that would come out of a state, where a mistake leaks.
	riskyName = regexp.MustCompile(`(?i)password|passwd|passphrase|secret|token|credential|plaintext|connection_string|kube_?config|user_data|container_definitions|(private|access|api|primary|secondary|shared|auth)_?key|^(value|result|content|content_base64|variables|data)$`)
	// harmlessName ends a name that only says where a secret is.
	harmlessName = regexp.MustCompile(`(?i)(^|_)(ids?|arns?|names?|enabled|creation_token|client_token|http_tokens)$`)
	// harmlessText is a setting, or again a secret's place.
	harmlessText = regexp.MustCompile(`^(|true|false|\d{1,3}|arn:.*)$`)
)

// marked reports whether the state calls the value at a path sensitive, or something that holds it.
func (in *instance) marked(at []string) bool {
	return slices.ContainsFunc(in.marks, func(mark []string) bool { return len(mark) <= len(at) && slices.Equal(mark, at[:len(mark)]) })
}

// sensitive reports whether anything in a value from the state may be a secret.
func (b *block) sensitive(in *instance, at []string, value cty.Value) bool {
	if value.IsKnown() && value.IsNull() {
		return false
	}
	if in.marked(at) {
		return true
	}
	if value.IsKnown() && value.CanIterateElements() {
		for key, element := range elements(value) {
			deeper := at
			if key.Type() == cty.String && !value.Type().IsSetType() {
				deeper = append(slices.Clip(at), asText(key))
			}
			if b.sensitive(in, deeper, element) {
				return true
			}
		}
		return false
	}
	if len(at) == 0 || value.IsKnown() && harmlessText.MatchString(asText(value)) {
		return false
	}
	if slices.ContainsFunc(at, func(name string) bool { return riskyName.MatchString(name) && !harmlessName.MatchString(name) }) {
		return true
	}
	return value.IsKnown() && !harmlessName.MatchString(at[len(at)-1]) && b.source.holdsSecret(asText(value))
}

// shortestSecret keeps a marked value such as "prod" from making every text sensitive.
const shortestSecret = 8

// holdsSecret finds a marked value that was copied to where it has no mark, as into a URL.
func (src *source) holdsSecret(text string) bool {
	if src.marked == nil {
		src.marked = []string{}
		for _, b := range src.blocks {
			for _, in := range b.instances {
				src.collectMarked(in, nil, cty.ObjectVal(in.attrs))
			}
		}
	}
	return slices.ContainsFunc(src.marked, func(secret string) bool { return strings.Contains(text, secret) })
}

func (src *source) collectMarked(in *instance, at []string, value cty.Value) {
	if len(in.marks) == 0 {
		return
	}
	if text := asText(value); len(text) >= shortestSecret && in.marked(at) {
		src.marked = append(src.marked, text)
	}
	for key, element := range elements(value) {
		if key.Type() == cty.String {
			src.collectMarked(in, append(slices.Clip(at), asText(key)), element)
		} else {
			src.collectMarked(in, at, element)
		}
	}
}

// isSecretName remembers its answers, since thousands of resources have the same few arguments.
func (src *source) isSecretName(name string) bool {
	secret, asked := src.secretNames[name]
	if !asked {
		if secret = secretName.MatchString(name) && !harmlessName.MatchString(name); src.secretNames == nil {
			src.secretNames = map[string]bool{}
		}
		src.secretNames[name] = secret
	}
	return secret
}

// secretArgument is a secret that the generator copied from the state into the configuration.
type secretArgument struct {
	span hcl.Range
	at   []string
}

func (b *block) findSecrets(expr hclsyntax.Expression, at []string) {
	if b.kind != kindResource && b.kind != kindProvider {
		return
	}
	if object, ok := expr.(*hclsyntax.ObjectConsExpr); ok {
		for _, item := range object.Items {
			key, _ := evaluated(item.KeyExpr, nil)
			b.findSecrets(item.ValueExpr, append(slices.Clip(at), asText(key)))
		}
		return
	}
	if len(expr.Variables()) > 0 {
		return
	}
	name := at[len(at)-1]
	value, known := evaluated(expr, nil)
	empty := known && (value.IsNull() || value.CanIterateElements() && value.LengthInt() == 0)
	secret := slices.ContainsFunc(b.instances, func(in *instance) bool { return in.marked(at) }) && !empty
	if !secret && !empty && (!known || !value.Type().IsPrimitiveType() || !harmlessText.MatchString(asText(value))) {
		secret = b.source.isSecretName(name) && !strings.HasPrefix(at[0], "tags")
	}
	if len(at) == 1 && name == "value" && b.typ == "aws_ssm_parameter" {
		// -generate-config-out writes null, and the provider wants a value.
		secret = secret || b.literal("type") == "SecureString" || empty && b.literal("insecure_value") == ""
	}
	if secret || len(at) == 1 && name == "value" && b.typ == "aws_api_gateway_api_key" && !empty {
		b.secrets = append(b.secrets, secretArgument{expr.Range(), at})
	}
}
