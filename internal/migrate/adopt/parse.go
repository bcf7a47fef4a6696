package adopt

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"runtime"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/stepform/stepform/internal/bounded"
)

// pieceSize is about how much of a large file is parsed at once.
const pieceSize = 16 << 10

// policyVariable is IAM's ${aws:username}, which terraformer does not always escape.
var policyVariable = regexp.MustCompile(`([^$])(\$\{[\w.-]+:[\w/:.-]+\})`)

func parse(name string, text []byte) (*file, hclsyntax.Blocks, error) {
	blocks, err := parseInPieces(name, text, pieceSize)
	if err != nil && policyVariable.Match(text) {
		text = policyVariable.ReplaceAll(text, []byte("$1$$$2"))
		blocks, err = parseInPieces(name, text, pieceSize)
	}
	return &file{name, text}, blocks, err
}

// parseInPieces cuts a file after lines that are only "}", and parses the pieces
// on every core. A cut in a heredoc, a comment or a block leaves a piece that
// does not parse, and the file is then read whole.
func parseInPieces(name string, text []byte, size int) (hclsyntax.Blocks, error) {
	const closing = "\n}\n"
	starts := []hcl.Pos{hcl.InitialPos}
	for at := hcl.InitialPos; at.Byte+size < len(text); {
		n := bytes.Index(text[at.Byte+size:], []byte(closing))
		if n < 0 {
			break
		}
		end := at.Byte + size + n + len(closing)
		at = hcl.Pos{Line: at.Line + bytes.Count(text[at.Byte:end], []byte("\n")), Column: 1, Byte: end}
		starts = append(starts, at)
	}
	if len(starts) == 1 {
		return parseBlocks(name, text, hcl.InitialPos)
	}
	pieces := make([]hclsyntax.Blocks, len(starts))
	starts = append(starts, hcl.Pos{Byte: len(text)})
	err := bounded.Each(context.Background(), runtime.GOMAXPROCS(0), starts[:len(pieces)], func(_ context.Context, i int, start hcl.Pos) (err error) {
		pieces[i], err = parseBlocks(name, text[start.Byte:starts[i+1].Byte], start)
		return err
	})
	if err != nil {
		return parseBlocks(name, text, hcl.InitialPos)
	}
	return slices.Concat(pieces...), nil
}

func parseBlocks(name string, text []byte, start hcl.Pos) (hclsyntax.Blocks, error) {
	parsed, diags := hclsyntax.ParseConfig(text, name, start)
	if diags.HasErrors() {
		return nil, diags.Errs()[0]
	}
	body := parsed.Body.(*hclsyntax.Body)
	if stray := attributes(body); len(stray) > 0 {
		return nil, fmt.Errorf("%s:%d: the argument %s is outside any block", name, stray[0].SrcRange.Start.Line, stray[0].Name)
	}
	return body.Blocks, nil
}
