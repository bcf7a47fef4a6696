package adopt

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
)

// listedID is a row of a CSV file, or one target of an import block.
type listedID struct {
	file         string
	line         int
	address, key string
	id, identity string
	comments     string
}

func (s *splitter) readIDs() error {
	var all []listedID
	blocks := slices.Clone(s.blocks)
	for _, name := range s.IDs {
		text, err := readText(name, MaxConfigSize)
		if err != nil {
			return fmt.Errorf("reading a list of ids: %w", err)
		}
		if slices.Contains([]string{".tf", ".tofu", ".hcl"}, filepath.Ext(name)) {
			src := &source{named: map[string]*block{}}
			if err := src.add(name, text); err != nil {
				return err
			}
			src.evaluate()
			blocks = append(blocks, src.blocks...)
			continue
		}
		rows, err := parseCSV(name, text)
		if err != nil {
			return err
		}
		all = append(all, rows...)
	}
	for _, b := range ofKind(blocks, kindImport) {
		targets, err := b.importTargets()
		if err != nil {
			return fmt.Errorf("%s: %w", b.where(), err)
		}
		all, b.used = append(all, targets...), true
	}
	for _, l := range all {
		where := fmt.Sprintf("%s:%d", l.file, l.line)
		b, err := s.resource(l.file, l.address)
		if err != nil {
			return err
		}
		if b == nil {
			s.note(where, "%s%s has an id and no resource block, so it is not adopted", l.address, l.key)
			continue
		}
		in := b.instance(l.key)
		if in.id+in.identity != "" && (in.id != l.id || in.identity != l.identity) {
			return fmt.Errorf("%s: %s%s already has another id", where, l.address, l.key)
		}
		in.id, in.identity, in.comments = l.id, l.identity, l.comments
	}
	return nil
}

// parseCSV reads rows of an address and an id. A header may name the columns, among others.
func parseCSV(name string, text []byte) (rows []listedID, err error) {
	// Excel may end lines with a bare CR, and name its separator on a line of its own.
	text = separatorLine.ReplaceAll(bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil)
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comment, reader.FieldsPerRecord, reader.LazyQuotes = '#', -1, true
	// Spreadsheets in many countries save with semicolons.
	if first := firstRow.Find(text); first != nil {
		reader.Comma = rune(first[len(first)-1])
	}
	reader.TrimLeadingSpace = reader.Comma != '\t'
	addressAt, idAt, width := 0, 1, 2
	for started := false; ; {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		line, _ := reader.FieldPos(0)
		for i := range record {
			record[i] = strings.TrimSpace(record[i])
		}
		if strings.Join(record, "") == "" {
			continue
		}
		column := func(names ...string) int {
			return slices.IndexFunc(record, func(field string) bool { return slices.Contains(names, strings.ToLower(field)) })
		}
		first := !started
		if started = true; first && column("id") >= 0 && column("address", "to", "resource") >= 0 {
			addressAt, idAt, width = column("address", "to", "resource"), column("id"), len(record)
			continue
		}
		if len(record) <= max(addressAt, idAt) || record[idAt] == "" {
			return nil, fmt.Errorf("%s:%d: a row takes an address and an id, such as aws_vpc.main,vpc-0a1b2c3d", name, line)
		}
		if len(record) > width && strings.Join(record[width:], "") != "" {
			return nil, fmt.Errorf("%s:%d: the row has too many fields: quote an id that has a %q", name, line, reader.Comma)
		}
		row := listedID{file: name, line: line, id: record[idAt]}
		traversal, diags := hclsyntax.ParseTraversalAbs([]byte(record[addressAt]), name, hcl.InitialPos)
		if row.address, row.key = target(traversal); diags.HasErrors() || row.address == "" {
			return nil, fmt.Errorf(`%s:%d: %q is not an address such as aws_vpc.main or aws_subnet.private["a"]`, name, line, record[addressAt])
		}
		rows = append(rows, row)
	}
}

var (
	firstRow      = regexp.MustCompile(`(?m)^[^#\s,;][^,;\t\n]*[,;\t]`)
	separatorLine = regexp.MustCompile(`^sep=.`)
)

// target splits a resource's address from its index. The address is empty for anything else.
func target(traversal hcl.Traversal) (address, key string) {
	if len(traversal) > 2 {
		if index, ok := traversal[len(traversal)-1].(hcl.TraverseIndex); ok {
			traversal, key = traversal[:len(traversal)-1], keyOf(index.Key)
		}
	}
	if len(traversal) < 2 || stepName(traversal, 1) == "" || len(traversal) > 2 && traversal.RootName() != kindModule {
		return "", ""
	}
	return traversal.RootName() + spelled(traversal[1:]), key
}

// stepName is the name of a traversal's step, and empty for an index or past the end.
func stepName(traversal hcl.Traversal, i int) string {
	if i < len(traversal) {
		switch step := traversal[i].(type) {
		case hcl.TraverseRoot:
			return step.Name
		case hcl.TraverseAttr:
			return step.Name
		}
	}
	return ""
}

// spelled writes the steps that follow a root.
func spelled(steps hcl.Traversal) (text string) {
	for i, step := range steps {
		if index, ok := step.(hcl.TraverseIndex); ok {
			text += keyOf(index.Key)
		} else {
			text += "." + stepName(steps, i)
		}
	}
	return text
}

// importTargets unrolls an import block.
func (b *block) importTargets() (all []listedID, err error) {
	scopes := []*hcl.EvalContext{b.source.scope}
	if b.body.Attributes["for_each"] != nil {
		collection, ok := b.value("for_each")
		if scopes = nil; !ok {
			return nil, errors.New("the import's for_each is not known before a plan: write its values out")
		}
		for key, value := range elements(collection) {
			scope := b.source.scope.NewChild()
			scope.Variables = map[string]cty.Value{"each": cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})}
			scopes = append(scopes, scope)
		}
	}
	to, id, identity := b.body.Attributes["to"], b.body.Attributes["id"], b.body.Attributes["identity"]
	if to == nil || id == nil && identity == nil {
		return nil, errors.New("an import block takes to and id")
	}
	for i, scope := range scopes {
		l := listedID{file: b.file.name, line: b.line}
		if i == 0 {
			l.comments = b.comments()
		}
		traversal, _ := hcl.AbsTraversalForExpr(to.Expr)
		if indexed, ok := to.Expr.(*hclsyntax.IndexExpr); ok {
			if key, known := evaluated(indexed.Key, scope); known && asText(key) != "" {
				traversal, _ = hcl.AbsTraversalForExpr(indexed.Collection)
				traversal = append(slices.Clone(traversal), hcl.TraverseIndex{Key: key})
			}
		}
		if l.address, l.key = target(traversal); l.address == "" {
			return nil, errors.New("the import's to is not a resource's address")
		}
		if id != nil {
			value, _ := evaluated(id.Expr, scope)
			l.id = asText(value)
		} else if value, known := evaluated(identity.Expr, scope); known && !value.IsNull() {
			l.identity = written(value)
		}
		if l.id+l.identity == "" {
			return nil, errors.New("the import's id is empty, or not known before a plan: write it out")
		}
		all = append(all, l)
	}
	return all, nil
}

// settleInstances fills in what the state does not say, and finds what would keep the resource from importing.
func (b *block) settleInstances() {
	slices.SortFunc(b.instances, func(x, y *instance) int { return byNumber(x.key, y.key) })
	counted, keyed := b.body.Attributes["count"] != nil, b.body.Attributes["for_each"] != nil
	for _, in := range b.instances {
		if !in.inState {
			for name := range b.body.Attributes {
				if value, ok := b.value(name); ok && !value.IsNull() {
					in.attrs[name] = value
				}
			}
			if in.id != "" && importIDs[b.typ] == nil {
				in.attrs["id"] = cty.StringVal(in.id)
			}
			if strings.HasPrefix(in.id, "arn:") && (importIDs[b.typ] == nil || b.typ == "aws_ecs_task_definition") {
				in.attrs["arn"] = cty.StringVal(in.id)
			}
		}
		if in.id+in.identity == "" {
			in.id = importID(b.typ, in)
		}
		switch byName := strings.HasPrefix(in.key, `["`); {
		case in.id+in.identity == "":
			b.unfit = "the state lacks what its import id is made of, or marks that sensitive: give the id with --ids"
		case keyed != byName || counted != (in.key != "" && !byName):
			b.unfit = fmt.Sprintf("the id is for %s%s, which does not fit the block's count or for_each", b.address(), in.key)
		}
	}
	switch missing := b.missingKey(); {
	case slices.Contains(notImportable, b.typ):
		b.unfit = "the provider cannot import this type"
	case len(b.instances) == 0:
		b.unfit = "no state or list gives its id, so a plan would create it"
	case missing != "":
		b.unfit = "no state or list gives the id of its instance " + missing + ", so a plan would create that"
	}
}

// missingKey returns an instance that count or for_each is known to ask for, and that has no id.
func (b *block) missingKey() string {
	has := lo.Associate(b.instances, func(in *instance) (string, bool) { return in.key, true })
	if count := b.literal("count"); isIndex(count) {
		for i := 0; fmt.Sprint(i) != count; i++ {
			if key := fmt.Sprintf("[%d]", i); !has[key] {
				return key
			}
		}
	}
	collection, _ := b.value("for_each")
	for key := range elements(collection) {
		if !has[keyOf(key)] {
			return keyOf(key)
		}
	}
	return ""
}
