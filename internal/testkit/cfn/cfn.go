// Package cfn reads a synthesized CloudFormation template as it would stand in
// one account, with every reference resolved, so that tests can look at real
// names, ARNs and policies. It does not import CDK.
package cfn

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Template is a resolved template.
type Template struct {
	// Resources are in the order of their logical ids.
	Resources []Resource
	Outputs   map[string]string
}

// Resource is one resolved resource.
type Resource struct {
	ID, Type string
	// Name is the physical name, or the logical id where AWS would make one up.
	Name                                string
	ARN                                 string
	DeletionPolicy, UpdateReplacePolicy string
	Properties                          Value
	// DependsOn has logical ids.
	DependsOn []string
}

// Load reads the template at path. A reference that it cannot resolve, or a
// cycle among the resources, is an error.
func Load(path, account, region string) (*Template, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Resources map[string]declaration
		Outputs   map[string]struct{ Value any }
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	r := &resolver{account: account, region: region, declared: file.Resources, done: map[string]Resource{}}
	t := &Template{Outputs: map[string]string{}}
	for _, id := range slices.Sorted(maps.Keys(file.Resources)) {
		t.Resources = append(t.Resources, r.resource(id))
	}
	for name, output := range file.Outputs {
		t.Outputs[name] = fmt.Sprint(r.value(output.Value))
	}
	if r.err != nil {
		return nil, fmt.Errorf("resolving %s: %w", path, r.err)
	}
	return t, nil
}

// OfType returns the resources of a type such as AWS::IAM::Role.
func (t *Template) OfType(kind string) []Resource {
	return slices.DeleteFunc(slices.Clone(t.Resources), func(r Resource) bool { return r.Type != kind })
}

// Find returns the resource of a type with this name or ARN, or the zero Resource.
func (t *Template) Find(kind, nameOrARN string) Resource {
	for _, r := range t.OfType(kind) {
		if r.Name == nameOrARN || r.ARN == nameOrARN {
			return r
		}
	}
	return Resource{}
}

// RolePolicies returns the policies that the template writes for a role, which is given by name or ARN.
func (t *Template) RolePolicies(nameOrARN string) []json.RawMessage {
	role := t.Find("AWS::IAM::Role", nameOrARN)
	var documents []json.RawMessage
	for _, inline := range role.Properties.At("Policies").List() {
		documents = append(documents, inline.At("PolicyDocument").JSON())
	}
	for _, policy := range append(t.OfType("AWS::IAM::Policy"), t.OfType("AWS::IAM::ManagedPolicy")...) {
		if slices.Contains(policy.Properties.At("Roles").Strings(), role.Name) {
			documents = append(documents, policy.Properties.At("PolicyDocument").JSON())
		}
	}
	return documents
}

// ResourcePolicy returns the policy that guards an ARN: that of a bucket (for its
// objects too), a table or a key, or a role's trust. It is nil for any other.
func (t *Template) ResourcePolicy(arn string) json.RawMessage {
	for _, r := range t.Resources {
		switch {
		case r.Type == "AWS::S3::BucketPolicy" && strings.HasPrefix(arn+"/", "arn:aws:s3:::"+r.Properties.At("Bucket").String()+"/"):
			return r.Properties.At("PolicyDocument").JSON()
		case r.ARN != arn:
		case r.Type == "AWS::DynamoDB::Table":
			return r.Properties.At("ResourcePolicy.PolicyDocument").JSON()
		case r.Type == "AWS::KMS::Key":
			return r.Properties.At("KeyPolicy").JSON()
		case r.Type == "AWS::IAM::Role":
			return r.Properties.At("AssumeRolePolicyDocument").JSON()
		}
	}
	return nil
}

// Value is a piece of JSON. The zero Value is an absent one.
type Value struct{ data any }

// Parse reads JSON, such as a state machine's definition. Bad JSON is an absent Value.
func Parse(text string) Value {
	var v Value
	if json.Unmarshal([]byte(text), &v.data) != nil {
		return Value{}
	}
	return v
}

// At follows keys and indexes, as in "Rules.0.Prefix".
func (v Value) At(path string) Value {
	for key := range strings.SplitSeq(path, ".") {
		object, _ := v.data.(map[string]any)
		list, _ := v.data.([]any)
		v.data = object[key]
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(list) {
			v.data = list[i]
		}
	}
	return v
}

// List returns a list's items. As in a policy, a single value is a list of one.
func (v Value) List() (items []Value) {
	list, ok := v.data.([]any)
	if !ok && v.data != nil {
		return []Value{v}
	}
	for _, item := range list {
		items = append(items, Value{item})
	}
	return items
}

// Fields returns an object's members.
func (v Value) Fields() map[string]Value {
	object, _ := v.data.(map[string]any)
	fields := map[string]Value{}
	for key, value := range object {
		fields[key] = Value{value}
	}
	return fields
}

// Strings returns the items of List as text.
func (v Value) Strings() (texts []string) {
	for _, item := range v.List() {
		texts = append(texts, item.String())
	}
	return texts
}

// String returns text as it is, anything else as JSON, and "" for an absent value.
func (v Value) String() string {
	if text, ok := v.data.(string); ok {
		return text
	}
	return string(v.JSON())
}

// JSON encodes the value with sorted keys. It is nil for an absent value.
func (v Value) JSON() json.RawMessage {
	if v.data == nil {
		return nil
	}
	text, _ := json.Marshal(v.data) // It came from JSON.
	return text
}
