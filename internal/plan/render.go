package plan

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// Limits in bytes, past which text is visibly cut.
const (
	maxValue = 8 << 10
	maxKey   = 256
	// lead is how much is kept ahead of the first difference between two huge values.
	lead = 256
)

// render writes both sides of a value. Huge ones are cut around their first
// difference, so that they do not come out looking equal.
func render(before, after any) (from, to string) {
	from, to = plain(before), plain(after)
	skip := 0
	if max(len(from), len(to)) > maxValue {
		for skip < min(len(from), len(to)) && from[skip] == to[skip] {
			skip++
		}
		skip = text.RuneStart(from, max(0, skip-lead))
	}
	return enclose(before, from, skip), enclose(after, to, skip)
}

func plain(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case json.Number:
		return v.String()
	}
	var text strings.Builder
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(value) // It was decoded from JSON.
	return strings.TrimSpace(text.String())
}

func enclose(value any, text string, skip int) string {
	text = cut(text[skip:], maxValue)
	if skip > 0 {
		text = fmt.Sprintf("(%d bytes cut) ...%s", skip, text)
	}
	if _, ok := value.(string); !ok {
		return text
	}
	if strings.Contains(strings.TrimSuffix(text, "\n"), "\n") {
		return TextOpen + text + TextClose
	}
	return strconv.Quote(text)
}

func cut(value string, limit int) string {
	if len(value) <= limit {
		return value
	}
	limit = text.RuneStart(value, limit)
	return fmt.Sprintf("%s... (%d bytes cut)", value[:limit], len(value)-limit)
}
